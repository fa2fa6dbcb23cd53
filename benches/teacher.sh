#!/usr/bin/env bash
# Counts the problems that survive verification when llama.cpp serves a small model as the teacher.
# It stops at 40 dropped in a row, or 10 kept. Usage: teacher.sh [MODEL] [PORT]
set -euo pipefail
cd "$(dirname "$0")/.."
model=${1:-HuggingFaceTB/SmolLM2-360M-Instruct}
port=${2:-18080}
target=${CARGO_TARGET_DIR:-target}
cargo build -p experiments
scripts/llama.sh "$model"

out=$(mktemp -d)
"$target/tmp/llama/bin/llama-server" -m "$target/tmp/llama/${model##*/}.gguf" \
  --host 127.0.0.1 --port "$port" -c 16384 -np 8 --seed 1 2>"$out/server.log" &
server=$!
trap 'kill "$server"; rm -rf "$out"' EXIT

OAI_BASE_URL="http://127.0.0.1:$port/v1" OAI_API_KEY=none "$target/debug/temper" tasks synth --json \
  --count 10 --out "$out/problems.jsonl" --set oai.max_tokens=700 --set tasks.teacher.cases=4 \
  --set tasks.teacher.concurrency=8 --set tasks.teacher.max_misses=40 \
  --set "tasks.teacher.difficulties=['easy']" || true
cat "$out/problems.jsonl"
