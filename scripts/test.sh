#!/usr/bin/env bash
# Usage: test.sh [--all] [ARGUMENT...], where the arguments go to the test harness.
# Runs the tests that need only Rust, a C compiler and Python, and names the suites that it skips.
# With --all it first installs the real tools that those use, which needs root or sudo, and runs
# them too.
set -euo pipefail
cd "$(dirname "$0")/.."
installers=(vulkan toolchains llama peers browser agents containers harbor runners releases
  kubernetes bridges ray cuda clients ollama python310)
root_only=(layers::cgroups:: born_in_a_v2_cgroup hold_for_an_ordinary_user gvisor::
  reach_only_public_addresses)
log="$(mktemp)"
build=
trap 'rm -f "$log"; [ -z "$build" ] || kill "$build" 2>/dev/null || :' EXIT

options=() notes=() status=0
if [ "${1:-}" = --all ]; then
  shift
  options+=(--include-ignored)
  # Installing mostly waits for the network, so the build goes on meanwhile.
  cargo test --workspace --locked --no-run &
  build=$!
  for name in "${installers[@]}"; do
    "scripts/$name.sh" && continue
    notes+=("scripts/$name.sh failed, so the tests that need it cannot pass.")
    status=1
  done
  wait "$build"
  build=
  if [ "$(id -u)" != 0 ]; then
    for name in "${root_only[@]}"; do
      options+=(--skip "$name")
      notes+=("Skipped, as only root can run it: $name")
    done
  fi
fi

cargo test --workspace --locked --no-fail-fast -- "${options[@]}" "$@" | tee "$log" || status=1

skipped="$(sed -n 's/^test .* \.\.\. ignored, //p' "$log" | sort | uniq -c)"
[ -z "$skipped" ] || notes+=("Skipped, by number of tests. scripts/test.sh --all runs them:" "$skipped")
[ "${#notes[@]}" = 0 ] || printf '%s\n' "${notes[@]}"
exit "$status"
