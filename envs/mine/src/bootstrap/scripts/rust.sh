#!/bin/sh
set -e
cargo vendor "$DEPS/vendor" >"$DEPS/config.toml"
cp "$DEPS/config.toml" "$CARGO_HOME/config.toml"
mkdir -p "$CARGO_TARGET_DIR"
cargo build --workspace --tests --keep-going --offline || :
# Only others' code stays compiled, since every task of the repository can read $DEPS.
cargo metadata --no-deps --format-version 1 --offline |
  python3 -c 'import json, sys; print(*(p["name"] for p in json.load(sys.stdin)["packages"]))' |
  xargs -n 1 cargo clean --offline --package
mv "$CARGO_TARGET_DIR" "$DEPS/target"
rm -rf "$CARGO_HOME"
