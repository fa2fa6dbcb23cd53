#!/usr/bin/env bash
# Provides Mesa's software Vulkan, on which the wgpu kernels are tested.
set -euo pipefail
compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null && exit
if ! command -v apt-get >/dev/null; then
  echo "Install Mesa's Vulkan drivers (lavapipe) and the Vulkan loader, then run this again." >&2
  exit 1
fi
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq mesa-vulkan-drivers libvulkan1
