#!/usr/bin/env bash
# Provides the test runners that mined tasks are tested with, under tmp/runners in Cargo's target
# folder: pytest in python/bin, and jest, vitest and mocha in node/node_modules.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
python_packages=(pytest==8.4.2 iniconfig==2.1.0 packaging==25.0 pluggy==1.6.0 pygments==2.19.2)
# vite is named because its later versions refuse early releases of Node 20.
node_packages=(jest@29.7.0 mocha@11.7.4 vitest@3.2.4 vite@6.4.1)
folder="$(tool_folder runners)"

# Each part's list of packages is written last, and shows that the part is whole.
holds() {
  [ -f "$folder/$1/packages.txt" ] && [ "$(cat "$folder/$1/packages.txt")" = "$2" ]
}

if ! holds python "${python_packages[*]}" || [ ! -x "$folder/python/bin/python3" ]; then
  rm -rf "$folder/python"
  python3 -m venv "$folder/python"
  "$folder/python/bin/python3" -I -m pip install -q --disable-pip-version-check \
    --only-binary :all: "${python_packages[@]}"
  echo "${python_packages[*]}" >"$folder/python/packages.txt"
fi

if ! holds node "${node_packages[*]}"; then
  if ! command -v npm >/dev/null; then
    echo "Install Node.js 20 or later, with npm, then run this again." >&2
    exit 1
  fi
  rm -rf "$folder/node"
  mkdir -p "$folder/node"
  echo '{"private": true}' >"$folder/node/package.json"
  (cd "$folder/node" && npm install --save-exact --loglevel=error --ignore-scripts --no-audit \
    --no-fund "${node_packages[@]}")
  echo "${node_packages[*]}" >"$folder/node/packages.txt"
fi
