#!/bin/sh
set -e
# A folder of links, since runners keep their caches in it.
mkdir -p node_modules
find "$DEPS/node_modules" -mindepth 1 -maxdepth 1 ! -name .cache -exec ln -sf -t node_modules {} +
