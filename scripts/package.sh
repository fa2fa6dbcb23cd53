#!/usr/bin/env bash
# Builds the binaries, writes package/temper-VERSION-HOST.tar.gz in Cargo's target folder, and
# prints its path.
# The profile is the default one, in which Temper is tested and measured.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ $# != 0 ]; then
  echo "package.sh takes no arguments." >&2
  exit 2
fi
completed=(temper qwen7b_grpo repo_agent planner_coder)

# Alone, the worker would have its dependencies built again with fewer features.
cargo build -p experiments -p worker --locked >&2
target="$(cd "${CARGO_TARGET_DIR:-target}" && pwd)"
host="$(rustc -vV | sed -n 's/^host: //p')"
suffix=
[[ "$host" != *windows* ]] || suffix=.exe
version="$("$target/debug/temper$suffix" --version)"
name="temper-${version##* }-$host"

mkdir -p "$target/package"
scratch="$(mktemp -d "$target/package/.part-XXXXXX")"
trap 'rm -rf "$scratch"' EXIT
root="$scratch/$name"
mkdir -p "$root"/{bin,completions}
for binary in "${completed[@]}" temper-worker; do
  cp "$target/debug/$binary$suffix" "$root/bin"
  # On Windows the symbols are in a file of their own.
  [ -n "$suffix" ] || strip "$root/bin/$binary"
done
for binary in "${completed[@]}"; do
  # Each under the name that its shell looks for.
  for pair in "bash:$binary.bash" "zsh:_$binary" "fish:$binary.fish" "elvish:$binary.elv" \
    "powershell:_$binary.ps1"; do
    "$root/bin/$binary$suffix" completions "${pair%%:*}" >"$root/completions/${pair#*:}"
  done
done
cp -R LICENSE-* README.md ARCHITECTURE.md CHANGELOG.md .env.example docs experiments/profiles "$root"

# The archive gets its name only when it is whole.
tar -C "$scratch" --owner=0 --group=0 --numeric-owner -czf "$scratch/archive" "$name"
mv "$scratch/archive" "$target/package/$name.tar.gz"
echo "$target/package/$name.tar.gz"
