#!/usr/bin/env bash
# Provides a browser for the tests of the report's page: chromium on PATH, from apt if it is
# missing, and playwright-core, which drives it, under tmp/browser in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
folder="${CARGO_TARGET_DIR:-target}/tmp/browser"
manifests=experiments/tests/browser

if ! command -v chromium >/dev/null; then
  if ! command -v apt-get >/dev/null; then
    echo "Put Chromium on PATH under the name chromium, then run this again." >&2
    exit 1
  fi
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends \
    chromium chromium-sandbox fonts-liberation
fi

# The folder gets its name only when it is whole, and its lock file says what it holds.
cmp -s "$manifests/package-lock.json" "$folder/package-lock.json" && exit
if ! command -v npm >/dev/null; then
  echo "Install Node.js 20 or later, with npm, then run this again." >&2
  exit 1
fi
rm -rf "$folder" "$folder.part"
mkdir -p "$folder.part"
cp "$manifests"/package{,-lock}.json "$folder.part"
(cd "$folder.part" && npm ci --loglevel=error --ignore-scripts --no-audit --no-fund)
mv "$folder.part" "$folder"
