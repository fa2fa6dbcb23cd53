#!/bin/sh
set -e
mkdir -p "$CARGO_HOME"
cp "$DEPS/config.toml" "$CARGO_HOME/"
cp -a "$DEPS/target" "$CARGO_TARGET_DIR"
