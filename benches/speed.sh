#!/usr/bin/env bash
# Measures every speed target: against TRL, llama.cpp and the machine's peak, and at ten times the
# size. Arguments go to versus_trl.py. The exit status is 1 if a target is missed.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
missed=0
python3 benches/versus_trl.py "$@" || missed=1
for name in decoding products; do
  cargo bench --workspace --profile dev --bench "$name" || missed=1
done
python3 benches/growth.py || missed=1
exit "$missed"
