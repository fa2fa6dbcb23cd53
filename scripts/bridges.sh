#!/usr/bin/env bash
# Provides Modal's SDK, SandboxFusion's client and verl's, for the tests of the worker's bridges: a
# Python environment under tmp/bridges in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=(modal==1.7.1 sandbox-fusion==0.3.7)
verl=verl==0.9.1
scratch="${CARGO_TARGET_DIR:-target}/tmp"
mkdir -p "$scratch"
folder="$(cd "$scratch" && pwd)/bridges"

# An environment cannot be renamed, so this list is what shows that it is whole.
whole="${requirements[*]} $verl"
[ -x "$folder/bin/python" ] && [ "$(cat "$folder/whole" 2>/dev/null)" = "$whole" ] && exit
rm -rf "$folder"
python3 -m venv "$folder"
install=("$folder/bin/python" -I -m pip install -q --disable-pip-version-check --no-compile)
"${install[@]}" --only-binary :all: "${requirements[@]}"
# Its client needs only `requests`, and none of torch and Ray.
"${install[@]}" --only-binary :all: --no-deps "$verl"
echo "$whole" >"$folder/whole"
