#!/usr/bin/env bash
# Provides `datasets`, Jupyter's kernel and the trackers' clients, for the tests: a Python environment
# under tmp/clients in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
requirements=tests/peers/clients.txt
folder="$(tool_folder clients)"

is_whole "$folder" requirements.txt "$requirements" && exit
rm -rf "$folder"
python3 -m venv "$folder"
pip_install "$folder" -r "$requirements"
cp "$requirements" "$folder/requirements.txt"
