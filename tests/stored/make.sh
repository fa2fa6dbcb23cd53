#!/usr/bin/env bash
# Usage: tests/stored/make.sh VERSION
#
# Adds two runs to tests/stored/vVERSION, which must hold tasks.jsonl, with target/debug/temper.
# They stand for what a release left on its users' disks, so they are never made again.
set -euo pipefail

fail() {
    echo "error: $*" >&2
    exit 2
}

[[ $# -eq 1 && $1 =~ ^v?[0-9]+$ ]] || fail "give the format's version, as in: $0 1"
root=$(cd "$(dirname "$0")/../.." && pwd)
out=$root/tests/stored/v${1#v}
[[ -f $out/tasks.jsonl ]] || fail "write $out/tasks.jsonl first"
[[ ! -e $out/run && ! -e $out/taught ]] || fail "$out has its runs. A new format gets a new folder"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/golden/qwen2/model" "$out/tasks.jsonl" .

# A run stores absolute paths, in files that are hashed. Those under /proc/self/cwd name no machine.
cat >stored.toml <<'TOML'
[default]
device = "cpu"
model = { name = "/proc/self/cwd/model", lora = { rank = 1, alpha = 2 } }
sampling = { group_size = 2, max_new_tokens = 4 }
# The tiny model writes no code, so the random reward gives it a gradient.
rewards = { random = { weight = 1.0 } }
train = { steps = 2, batch_size = 1, lr = 1e-2, keep_checkpoints = 1 }

[run]
tasks = { dataset = { path = "/proc/self/cwd/tasks.jsonl", curriculum = true } }
train = { staleness = 1 }
eval = { tasks = "/proc/self/cwd/tasks.jsonl", every = 2, samples = 1, greedy = false }

# A replay fills a journal with no teacher.
[taught]
tasks = { use = "teacher", teacher = { replay = "/proc/self/cwd/tasks.jsonl" } }
TOML

for name in run taught; do
    env -i PATH="$PATH" HOME="$HOME" HF_HUB_OFFLINE=1 \
        "$root/target/debug/temper" train stored.toml --profile "$name" --out "$name"
    rm -f "$name/.lock"
done

if grep -rlF -e "$work" -e "$root" -e "$HOME/" run taught || grep -rlwFI "$(uname -n)" run taught; then
    fail "these files name this machine"
fi
cp -r run taught "$out"
du -sh --apparent-size "$out"
