#!/usr/bin/env bash
# Provides Ray, for the test of `temper submit`: a Python environment under tmp/ray in Cargo's target
# folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
pip_tool ray tests/peers/ray.txt
