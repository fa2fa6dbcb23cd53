#!/usr/bin/env bash
# Provides Ray, for the test of `temper submit`: a Python environment under tmp/ray in Cargo's target
# folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
requirements=tests/peers/ray.txt
folder="$(tool_folder ray)"

is_whole "$folder" requirements.txt "$requirements" && exit
rm -rf "$folder"
python3 -m venv "$folder"
pip_install "$folder" -r "$requirements"
cp "$requirements" "$folder/requirements.txt"
