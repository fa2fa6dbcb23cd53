#!/usr/bin/env bash
# Provides Ray, for the test of `temper submit`: a Python environment under tmp/ray in Cargo's target
# folder.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=tests/peers/ray.txt
scratch="${CARGO_TARGET_DIR:-target}/tmp"
mkdir -p "$scratch"
folder="$(cd "$scratch" && pwd)/ray"

# An environment cannot be renamed, so a copy of the requirements is what shows that it is whole.
[ -x "$folder/bin/python" ] && cmp -s "$requirements" "$folder/requirements.txt" && exit
rm -rf "$folder"
python3 -m venv "$folder"
"$folder/bin/python" -I -m pip install -q --disable-pip-version-check --no-compile \
  --only-binary :all: -r "$requirements"
cp "$requirements" "$folder/requirements.txt"
