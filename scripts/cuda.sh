#!/usr/bin/env bash
# Provides NVRTC of CUDA 12 and 13, and NVIDIA's assembler, under tmp in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch="${CARGO_TARGET_DIR:-target}/tmp"

# Usage: install NAME PACKAGE...
install() {
  local folder="$scratch/cuda-$1"
  shift
  [ -d "$folder" ] && return
  [ -x "$scratch/pip/bin/pip" ] || python3 -m venv "$scratch/pip"
  rm -rf "$folder.part"
  "$scratch/pip/bin/pip" install -q --only-binary :all: --target "$folder.part" "$@"
  mv "$folder.part" "$folder"
}
install 12 nvidia-cuda-{nvrtc,runtime,nvcc,cccl}-cu12=='12.4.*'
install 13 nvidia-cuda-{nvrtc,runtime,crt,cccl}=='13.0.*'
install assembler --no-deps nvidia-cuda-nvcc=='13.0.*' nvidia-cuda-nvdisasm=='13.2.*'
