#!/usr/bin/env bash
# Provides Modal's SDK, SandboxFusion's client and verl's, for the tests of the worker's bridges: a
# Python environment under tmp/bridges in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
requirements=(modal==1.7.1 sandbox-fusion==0.3.7)
verl=verl==0.9.1
folder="$(tool_folder bridges)"

whole="${requirements[*]} $verl"
is_whole "$folder" whole <(echo "$whole") && exit
rm -rf "$folder"
python3 -m venv "$folder"
pip_install "$folder" "${requirements[@]}"
# Its client needs only `requests`, and none of torch and Ray.
pip_install "$folder" --no-deps "$verl"
echo "$whole" >"$folder/whole"
