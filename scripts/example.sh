#!/usr/bin/env bash
# Builds the crate that `temper new` writes, outside the workspace, and tests and trains with it.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build -p experiments --locked
CARGO_TARGET_DIR="$(cd "${CARGO_TARGET_DIR:-target}" && pwd)"
export CARGO_TARGET_DIR
temper="$(pwd -P)"
model="$temper/tests/golden/qwen2/model"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

"$CARGO_TARGET_DIR/debug/temper" new "$scratch/my-idea"
cd "$scratch/my-idea"
# All of burn stands on the patch. Cargo reuses that build only if the patch has the same place here.
stub=models/kernels/no-llvm
mkdir -p .cargo "${stub%/*}"
ln -s "$temper/$stub" "$stub"
manifest="$(<Cargo.toml)"
manifest="${manifest/"$temper/$stub"/$stub}"
echo "${manifest/'[workspace]'/$'[workspace]\n'"members = ['$stub']"}" >Cargo.toml
# With the workspace's profile, its dependencies are reused. Temper's own crates are built again,
# and since the model here is tiny, they are not optimised.
mkdir ../.cargo
sed -n '/^\[profile\.dev\]/,$p' "$temper/Cargo.toml" >../.cargo/config.toml
for crate in $(cargo tree --manifest-path "$temper/Cargo.toml" -p experiments -e normal --prefix none |
  grep -F "($temper/" | grep -v cubecl-llvm | cut -d ' ' -f 1 | sort -u); do
  printf '[profile.dev.package.%s]\nopt-level = 0\n' "$crate"
done >.cargo/config.toml
cargo test
cargo build

train() {
  "$CARGO_TARGET_DIR/debug/my-idea" train --json --model "$model" --steps 2 --set device=cpu \
    --set eval.tasks= --set sampling.max_new_tokens=8 --set train.batch_size=2 "$@"
}
check() {
  python3 -c "import json, sys
rows = [json.loads(line) for line in sys.stdin]
assert len(rows) == 2 and all(row['grad_norm'] > 0 and $1 for row in rows), rows"
}
# The tiny model writes no code, so the random reward gives the algorithm something to rank.
train --set rewards.random.weight=1 | check "row['rewards']['lines'] == 0"
grep -q '^use = "ranked"' runs/run-1/config.toml
train --profile shell | check "row['pass_rate'] == 1 and row['rewards']['lines'] == 0.25"
