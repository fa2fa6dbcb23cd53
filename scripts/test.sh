#!/usr/bin/env bash
# Runs every test. It first installs what the GPU's tests need beside our emulator: Mesa's software
# Vulkan, NVRTC of CUDA 12 and 13, and NVIDIA's assembler. It also installs the languages'
# missing toolchains, llama.cpp as a real teacher, what reads our exports and reports, and Podman,
# Harbor and mini-swe-agent for the agents, and the test runners that mined tasks use.
# Arguments go to the test harness.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch="${CARGO_TARGET_DIR:-target}/tmp"

# Installing mostly waits for the network, so the build goes on meanwhile.
cargo test --workspace --locked --no-run &
build=$!
trap 'kill "$build" 2>/dev/null || :' EXIT

if ! compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null; then
  if ! command -v apt-get >/dev/null; then
    echo "Install Mesa's Vulkan drivers (lavapipe) and the Vulkan loader, then run this again." >&2
    exit 1
  fi
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq mesa-vulkan-drivers libvulkan1
fi

scripts/toolchains.sh
scripts/llama.sh
scripts/peers.sh
scripts/browser.sh
scripts/agents.sh
scripts/containers.sh
scripts/harbor.sh
scripts/runners.sh
scripts/releases.sh
scripts/kubernetes.sh
scripts/bridges.sh
scripts/ray.sh

# A folder gets its name only when it is whole.
install_cuda() {
  local folder="$scratch/cuda-$1"
  shift
  [ -d "$folder" ] && return
  [ -x "$scratch/pip/bin/pip" ] || python3 -m venv "$scratch/pip"
  rm -rf "$folder.part"
  "$scratch/pip/bin/pip" install -q --only-binary :all: --target "$folder.part" "$@"
  mv "$folder.part" "$folder"
}
install_cuda 12 nvidia-cuda-{nvrtc,runtime,nvcc,cccl}-cu12=='12.4.*'
install_cuda 13 nvidia-cuda-{nvrtc,runtime,crt,cccl}=='13.0.*'
install_cuda assembler --no-deps nvidia-cuda-nvcc=='13.0.*' nvidia-cuda-nvdisasm=='13.2.*'

wait "$build"
trap - EXIT

skipped=()
if [ "$(id -u)" != 0 ]; then
  for name in layers::cgroups:: born_in_a_v2_cgroup hold_for_an_ordinary_user gvisor:: \
    reach_only_public_addresses; do
    echo "Skipped, as only root can run it: $name" >&2
    skipped+=(--skip "$name")
  done
fi
cargo test --workspace --locked --no-fail-fast -- --include-ignored "${skipped[@]}" "$@"
