#!/usr/bin/env bash
# Usage: wheel.sh DIR
# Builds the wheel into DIR, for Linux with glibc 2.28 or later. That library and a compiler for it
# come from conda-forge, so the build starts cold, under wheel/ in Cargo's target folder.
set -euo pipefail
if [ $# != 1 ]; then
  echo "Usage: wheel.sh DIR" >&2
  exit 2
fi
out="$(realpath -m "$1")"
cd "$(dirname "$0")/.."
source scripts/venv.sh
pypi_limit=100000000

machine="$(uname -m)"
platform="linux-${machine/x86_64/64}"
conda_tool gcc "gcc_impl_$platform=12" "sysroot_$platform=2.28"
tools="$(tool_folder maturin)"
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
pip_install "$tools" 'maturin==1.17.*'

# Unlike zig, which maturin offers, this can also link the static program that containers run.
CC="$(tool_folder gcc)/bin/$machine-conda-linux-gnu-gcc"
# conda's own specs would have the binary look for libraries in this folder.
rm -f "$(tool_folder gcc)"/lib/gcc/*/*/specs
host="$(rustc --print host-tuple | tr a-z- A-Z_)"
export CC "CARGO_TARGET_${host}_LINKER=$CC" CARGO_INCREMENTAL=0

staged="$(mktemp -d)"
trap 'rm -rf "$staged"' EXIT
"$tools/bin/maturin" build --compatibility manylinux_2_28 --auditwheel check \
  --target-dir "${CARGO_TARGET_DIR:-target}/wheel" --out "$staged"
if [ "$(cat "$staged"/*.whl | wc -c)" -ge "$pypi_limit" ]; then
  echo "The wheel is over PyPI's limit of $pypi_limit bytes." >&2
  exit 1
fi
mkdir -p "$out"
mv -v "$staged"/*.whl "$out"
