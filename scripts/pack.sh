#!/usr/bin/env bash
# Builds `temper` as `cargo run` does, and packs it for a GPU machine that has no Rust. There:
#   tar xzf temper.tar.gz && temper/temper doctor --gpu
set -euo pipefail
archive=$(realpath "${1:-temper.tar.gz}")
cd "$(dirname "$0")/.."
most_mib=60

cargo build --locked -p experiments --bin temper
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
mkdir "$staged/temper"
strip -o "$staged/temper/temper" "${CARGO_TARGET_DIR:-target}/debug/temper"
cp experiments/profiles/qwen7b_grpo.toml LICENSE-* "$staged/temper"
tar czf "$archive" -C "$staged" temper

mib=$(($(wc -c <"$archive") >> 20))
echo "$archive: $mib MiB"
if [ "$mib" -ge "$most_mib" ]; then
  echo "That is not under $most_mib MiB." >&2
  exit 1
fi
