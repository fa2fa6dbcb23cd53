#!/usr/bin/env bash
# Provides Harbor's own reader of task folders, for the tests: a Python environment under
# tmp/harbor in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
# Only what the reader imports. The rest of Harbor's dependencies would take minutes.
harbor=harbor==0.26.0
needs=('pydantic==2.14.*' 'toml==0.10.*' 'pathspec==1.1.*' 'shortuuid==1.0.*')
folder="$(tool_folder harbor)"

is_whole "$folder" installed <(echo "$harbor ${needs[*]}") && exit
rm -rf "$folder"

if python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
  python3 -m venv "$folder"
elif manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
  MAMBA_COMPILE_PYC=false "$manager" create -q -y -p "$folder" --override-channels -c conda-forge \
    python=3.12 pip
else
  echo "Harbor needs Python 3.12. Install that, or micromamba, then run this again." >&2
  exit 1
fi
pip_install "$folder" "${needs[@]}"
pip_install "$folder" --no-deps "$harbor"
echo "$harbor ${needs[*]}" >"$folder/installed"
