#!/usr/bin/env bash
# Provides the oldest Python that Temper supports, under tmp/python310 in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
conda_tool python310 python=3.10 pip
