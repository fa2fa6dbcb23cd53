#!/usr/bin/env bash
# Provides Ollama, for the test of GGUF export, under tmp/ollama in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
conda_tool ollama 'ollama=0.24=cpu*'
