#!/usr/bin/env bash
# Provides three releases of Pygments under tmp/releases in Cargo's target folder. The diff reward is
# tested on the differences between them.
set -euo pipefail
cd "$(dirname "$0")/.."
folder="${CARGO_TARGET_DIR:-target}/tmp/releases"

for version in 2.17.2 2.18.0 2.19.2; do
  [ -d "$folder/$version" ] && continue
  rm -rf "$folder/part"
  python3 -m pip install -q --disable-pip-version-check --root-user-action ignore --no-compile \
    --only-binary :all: --target "$folder/part" "pygments==$version"
  mv "$folder/part" "$folder/$version"
done
