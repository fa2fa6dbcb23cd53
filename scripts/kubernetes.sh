#!/usr/bin/env bash
# Provides a control plane and a pod runtime for the tests: etcd, kube-apiserver and kubectl under
# tmp/kubernetes in Cargo's target folder, and gVisor's runsc.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
packages=(etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3)
folder="$(tool_folder kubernetes)"

# The list is written last, and so shows that the folder is whole.
[ "$(cat "$folder/packages" 2>/dev/null)" = "${packages[*]}" ] && exit
if ! manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
  echo "Install micromamba, then run this again." >&2
  exit 1
fi
rm -rf "$folder"
"$manager" create -q -y -p "$folder" --override-channels -c conda-forge --no-deps "${packages[@]}"

if runsc="$(command -v runsc)"; then
  ln -s "$runsc" "$folder/bin/runsc"
elif command -v apt-get >/dev/null; then
  # Unpacked, since installing it would add a runtime to the machine's Docker.
  cd "$folder"
  apt-get download -qq runsc || { apt-get update -qq && apt-get download -qq runsc; }
  dpkg-deb --extract runsc_*.deb gvisor
  ln -s ../gvisor/usr/bin/runsc bin/runsc
else
  echo "Install gVisor's runsc, then run this again." >&2
  exit 1
fi
echo "${packages[*]}" >"$folder/packages"
