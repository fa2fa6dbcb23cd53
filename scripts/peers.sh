#!/usr/bin/env bash
# Provides the programs that read what Temper writes, for the tests: a Python environment with
# transformers, PEFT and TensorBoard, under tmp/peers in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=tests/peers/requirements.txt
scratch="${CARGO_TARGET_DIR:-target}/tmp"
mkdir -p "$scratch"
folder="$(cd "$scratch" && pwd)/peers"

# An environment cannot be renamed, so a copy of the requirements is what shows that it is whole.
[ -x "$folder/bin/python" ] && cmp -s "$requirements" "$folder/requirements.txt" && exit
rm -rf "$folder"

# conda-forge's torch is for the CPU alone, and pip then leaves it in place.
if manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
  torch="$(sed -n 's/^torch==//p' "$requirements")"
  MAMBA_COMPILE_PYC=false "$manager" create -q -y -p "$folder" --override-channels -c conda-forge \
    "pytorch=$torch=cpu_generic*" python=3.12 pip
else
  echo "Installing PyPI's torch, which brings gigabytes of CUDA. With micromamba it is far less." >&2
  python3 -m venv "$folder"
fi
# -I keeps the user's own packages from standing in for these.
"$folder/bin/python" -I -m pip install -q --disable-pip-version-check --no-compile \
  --root-user-action ignore --only-binary :all: -r "$requirements"
cp "$requirements" "$folder/requirements.txt"
