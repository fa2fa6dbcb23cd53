#!/usr/bin/env bash
# Provides the programs that read what Temper writes, for the tests: a Python environment with
# transformers, PEFT and TensorBoard, under tmp/peers in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
requirements=tests/peers/requirements.txt
folder="$(tool_folder peers)"

is_whole "$folder" requirements.txt "$requirements" && exit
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
pip_install "$folder" -r "$requirements"
cp "$requirements" "$folder/requirements.txt"
