#!/bin/sh
set -e
export npm_config_cache="$CACHE/npm" npm_config_audit=false npm_config_fund=false
if [ -f package-lock.json ]; then npm ci || npm install; else npm install --no-package-lock; fi
mkdir -p node_modules
# The links to the repository's own packages must survive the move.
find node_modules -maxdepth 2 -type l ! -path 'node_modules/.bin/*' \
  -exec sh -c 'ln -sfn "$(readlink -f "$1")" "$1"' sh {} \;
mv node_modules "$DEPS/node_modules"
rm -rf "$CACHE/npm"
