#!/usr/bin/env bash
# Mines ten tasks from each repository that is named, and then tries each task three times with the
# oracle and with nothing. Usage: benches/mine.sh OUT REPO...
set -euo pipefail
out="$1"
shift
temper="${TEMPER:-$(dirname "$0")/../target/debug/temper}"

for repository in "$@"; do
  tasks="$out/$(basename "$repository" .git)"
  "$temper" mine "$repository" --out "$tasks" --limit 10
  for round in 1 2 3; do
    began=$SECONDS
    sound="$("$temper" tasks check "$tasks" --json | grep -c '"ok":true' || :)"
    echo "round $round: $sound tasks score 1 and 0, in $((SECONDS - began)) s"
  done
done
