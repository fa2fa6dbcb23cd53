#!/usr/bin/env bash
# Runs the quick start with three seeds, and then its control with shuffled rewards. Prints each
# run's held-out results and its wall-clock time. Usage: learn.sh [FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/learn}
cargo build -p experiments

run() {
  local start=$SECONDS
  echo "== $1"
  "${CARGO_TARGET_DIR:-target}/debug/temper" train --set device=cpu --out "$out/$1" "${@:2}"
  echo "$((SECONDS - start)) s in all"
}

for seed in 0 1 2; do
  run "seed-$seed" --set "seed=$seed"
done
run control --profile control
