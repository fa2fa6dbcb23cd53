#!/usr/bin/env bash
# Usage: tests/stored/make.sh VERSION [TEMPER]
#
# Adds the folders that tests/stored/vVERSION lacks. It must hold tasks.jsonl. They stand for what a
# release left on its users' disks, so they are never made again. TEMPER is target/debug/temper.
set -euo pipefail

fail() {
    echo "error: $*" >&2
    exit 2
}

[[ $# -le 2 && ${1-} =~ ^v?[0-9]+$ ]] || fail "give the format's version, as in: $0 1"
root=$(cd "$(dirname "$0")/../.." && pwd)
program=$(realpath "${2:-$root/target/debug/temper}")
out=$root/tests/stored/v${1#v}
[[ -f $out/tasks.jsonl ]] || fail "write $out/tasks.jsonl first"
missing=()
for name in run taught exported study mined split; do
    [[ -e $out/$name ]] || missing+=("$name")
done
[[ ${#missing[@]} -gt 0 ]] || fail "$out is whole. A new format gets a new folder"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/golden/qwen2/model" "$out/tasks.jsonl" .

temper() { env -i PATH="$PATH" HOME="$HOME" HF_HUB_OFFLINE=1 "$program" "$@"; }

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

[study]
tasks = { dataset = { path = "/proc/self/cwd/tasks.jsonl" } }
eval = { tasks = "/proc/self/cwd/tasks.jsonl", samples = 1, greedy = false }

[rloo]
algorithm = { use = "rloo" }
TOML

# commit MESSAGE SUM NUMBER...: `double.sh` prints SUM, and each NUMBER has a test.
commit() {
    echo "echo \$(($2))" >calc/double.sh
    {
        echo "echo 1..$(($# - 2))"
        for n in "${@:3}"; do
            echo "[ \"\$(sh double.sh $n)\" = $((2 * n)) ] || printf 'not '; echo 'ok $n - twice $n'"
        done
    } >calc/test.sh
    git -C calc add -A
    git -C calc -c user.name=A -c user.email=a@example.org commit -q -m "$1"
}

# A repository in shell needs nothing installed. The history is stored too, for mining to go on.
mine() {
    export GIT_CONFIG_GLOBAL=/dev/null
    git init -q -b main calc
    commit "Start with a calculator" "\$1 + 2" 2
    commit "Double numbers other than two correctly" "\$1 + \$1" 2 5
    commit "Double by a product, which no test can tell" "\$1 * 2" 2 5 7
    git -C calc fast-export main >"$out/calc.history"
    temper mine calc --out mined --test-command "sh test.sh" --jobs 1
}

for name in "${missing[@]}"; do
    case $name in
    exported)
        [[ -e run ]] || cp -r "$out/run" .
        temper export run --to exported
        ;;
    # The baseline does not sort first, so only ablation.json can tell it.
    study) temper ablate stored.toml --profile study --profiles rloo,default --seeds 0 --out study ;;
    mined) mine ;;
    split) temper tasks split tasks.jsonl --heldout 2 --out split ;;
    *) temper train stored.toml --profile "$name" --out "$name" ;;
    esac
done
# No command reads a report, and it is large.
find "${missing[@]}" \( -name .lock -o -name report.html \) -delete

if grep -rlF -e "$work" -e "$root" -e "$HOME/" "${missing[@]}" ||
    grep -rlwFI "$(uname -n)" "${missing[@]}"; then
    fail "these files name this machine"
fi
cp -r "${missing[@]}" "$out"
du -sh --apparent-size "$out"
