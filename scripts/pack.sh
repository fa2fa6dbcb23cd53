#!/usr/bin/env bash
# Packs `temper`, the GPU benchmark and its peers, for a GPU machine with no Rust and no network:
#   tar xf temper.tar.gz && python3 temper/run.py
# Usage: pack.sh [ARCHIVE]. A name that ends in .tar.xz makes it smaller.
# It builds `temper` as `cargo run` does, unless TEMPER_BINARY names one.
set -euo pipefail
archive=$(realpath "${1:-temper.tar.gz}")
binary=${TEMPER_BINARY:+$(realpath "$TEMPER_BINARY")}
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}
most_mib=60

if [ -z "$binary" ]; then
  cargo build --locked -p experiments --bin temper
  binary=$target/debug/temper
fi
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
mkdir "$staged/temper"
strip -o "$staged/temper/temper" "$binary"
cp benches/gpu/*.py docs/gpu-benchmark.md experiments/profiles/qwen7b_grpo.toml LICENSE-* \
  "$staged/temper"

# Each package's licence stays in its dist-info folder.
peers=$staged/temper/peers
python3 -m pip install -q --disable-pip-version-check --root-user-action ignore --no-compile \
  --no-deps --only-binary :all: --python-version 3.12 --implementation cp \
  --platform manylinux_2_24_x86_64 --platform manylinux2014_x86_64 \
  --target "$peers" -r benches/gpu/requirements.txt
rm -rf "${peers:?}"/{bin,studio,unsloth_cli}
find "$peers/bitsandbytes" -name 'libbitsandbytes_*.so' ! -name '*_cpu.so' ! -name '*_cuda130.so' \
  -delete

packed=$staged/packed-$(basename "$archive")
tar caf "$packed" -C "$staged" --owner 0 --group 0 temper
bytes=$(wc -c <"$packed")
size="$((bytes >> 20)).$((bytes % (1 << 20) * 10 >> 20)) MiB"
if [ "$bytes" -ge $((most_mib << 20)) ]; then
  echo "The archive would take $size, which is not under $most_mib MiB." >&2
  exit 1
fi
mkdir -p "$(dirname "$archive")"
mv "$packed" "$archive"
echo "$archive: $size"
