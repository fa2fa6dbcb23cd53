#!/usr/bin/env bash
# Provides a real OpenAI-compatible server for the tests, under tmp/llama in Cargo's target folder:
# bin/llama-server, from PATH or conda-forge, and <model>.gguf, converted from Hugging Face.
# Usage: llama.sh [MODEL [TYPE]], where MODEL is one of the SmolLM2 Instruct models. It is written in
# Q8_0, or with a TYPE such as BF16 or Q4_0 as <model>-<TYPE>.gguf.
set -euo pipefail
cd "$(dirname "$0")/.."
model="${1:-HuggingFaceTB/SmolLM2-135M-Instruct}"
folder="${CARGO_TARGET_DIR:-target}/tmp/llama"
mkdir -p "$folder/bin"
folder="$(cd "$folder" && pwd)"

# A conda prefix cannot be renamed, so the link is what shows that it is whole.
if [ ! -x "$folder/bin/llama-server" ]; then
  if ! server="$(command -v llama-server)"; then
    if ! manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
      echo "Put llama.cpp's llama-server on PATH, or install micromamba, and run this again." >&2
      exit 1
    fi
    rm -rf "$folder/conda"
    "$manager" create -q -y -p "$folder/conda" --override-channels -c conda-forge 'llama.cpp=*=cpu*'
    server="$folder/conda/bin/llama-server"
  fi
  "$server" --version >/dev/null 2>&1 || {
    echo "$server does not run. Try it with --version to see why." >&2
    exit 1
  }
  ln -sf "$(realpath "$server")" "$folder/bin/llama-server"
fi

# The packages and the model get their names only when they are whole.
gguf="$folder/${model##*/}${2:+-$2}.gguf"
[ -f "$gguf" ] && exit
if [ ! -d "$folder/packages" ]; then
  rm -rf "$folder/packages.part"
  python3 -m venv --clear "$folder/pip"
  "$folder/pip/bin/pip" install -q --disable-pip-version-check --no-compile --only-binary :all: \
    --target "$folder/packages.part" 'gguf==0.19.*' 'huggingface_hub==2.*' 'numpy==2.*'
  mv "$folder/packages.part" "$folder/packages"
fi
PYTHONPATH="$folder/packages" "$folder/pip/bin/python" tests/gguf/convert.py "$model" "$gguf.part" \
  "${2:-Q8_0}"
mv "$gguf.part" "$gguf"
