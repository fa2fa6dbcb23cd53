#!/usr/bin/env bash
# Unpacks the package outside the checkout, and there takes one small step of the quick start.
set -euo pipefail
archive="$("$(dirname "$0")/package.sh")"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
tar -xzf "$archive"
root="$scratch/$(basename "$archive" .tar.gz)"
PATH="$root/bin:$PATH"

for file in LICENSE-MIT LICENSE-APACHE README.md docs/install.md completions/{temper.bash,_temper}; do
  if [ ! -s "$root/$file" ]; then
    echo "The package lacks $file." >&2
    exit 1
  fi
done
for binary in "$root"/bin/*; do
  "$binary" --version
done

# So few answers may all score alike, so the random reward makes sure of a gradient.
env -u HF_MODEL temper train --json --steps 1 --set eval.tasks= --set train.batch_size=2 \
  --set sampling.group_size=2 --set sampling.max_new_tokens=16 --set rewards.random.weight=1 \
  >steps.jsonl
python3 - <<'PYTHON'
import json
from pathlib import Path

run = Path("runs/run-1")
[step] = map(json.loads, Path("steps.jsonl").read_bytes().splitlines())
assert step["step"] == 1 and step["faults"] == 0 and step["grad_norm"] > 0, step
answers = list(map(json.loads, (run / "rollouts.jsonl").read_bytes().splitlines()))
assert len(answers) == 4 and all(answer["verdict"]["status"] for answer in answers), answers
assert (run / "adapter/adapter_model.safetensors").stat().st_size > 0
PYTHON
echo "The quick start runs from $(basename "$archive")."
