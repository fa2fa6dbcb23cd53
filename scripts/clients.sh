#!/usr/bin/env bash
# Provides `datasets`, Jupyter's kernel and the trackers' clients, for the tests: a Python environment
# under tmp/clients in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
pip_tool clients tests/peers/clients.txt
