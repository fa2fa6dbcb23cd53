#!/bin/sh
set -e
cp -Rs "$DEPS/cache" "$GOCACHE"
# Otherwise Go takes the entries for old ones, and drops them.
date +%s >"$GOCACHE/trim.txt"
