#!/usr/bin/env bash
# Installs whichever of the six languages' toolchains are missing. Go, .NET and Node.js come from
# conda-forge, into Temper's folder in the user's cache, where Temper looks after PATH. Without
# micromamba, mamba or conda, apt is asked for them.
set -euo pipefail
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/temper/toolchains"

# Whether a program of this name, on PATH or of ours, prints a match for the pattern.
has() {
  local name="$1" pattern="$2" program
  shift 2
  for program in "$name" "$prefix/bin/$name" "$prefix/lib/dotnet/$name"; do
    grep -Eq "$pattern" <<<"$("$program" "$@" 2>/dev/null)" && return
  done
  return 1
}

# Sets `conda` and `apt` to the packages that are missing, by each one's names.
find_missing() {
  conda=() apt=()
  has go 'go1\.(2[2-9]|[3-9][0-9])' version || { conda+=('go-nocgo>=1.22') && apt+=(golang-go); }
  has dotnet '^8\.' --list-sdks || { conda+=('dotnet-sdk=8') && apt+=(dotnet-sdk-8.0); }
  has node '^v[2-9][0-9]' --version || { conda+=('nodejs>=20') && apt+=(nodejs npm); }
  has python3 'python 3\.(1[0-9]|[2-9][0-9])' -m pip --version ||
    { conda+=('python>=3.11' pip) && apt+=(python3 python3-pip); }
}

apt_install() {
  command -v apt-get >/dev/null || return 0
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq "$@"
}

# Rust links with its C compiler too.
command -v g++ >/dev/null || apt_install g++

find_missing
if [ "${#conda[@]}" != 0 ]; then
  if manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
    action=create
    [ -d "$prefix/conda-meta" ] && action=install
    "$manager" "$action" -q -y -p "$prefix" --override-channels -c conda-forge "${conda[@]}"
  else
    apt_install "${apt[@]}" || true
  fi
  find_missing
fi

command -v g++ >/dev/null || conda+=(g++)
command -v rustc >/dev/null || conda+=(rustc)
if [ "${#conda[@]}" != 0 ]; then
  echo "Still missing: ${conda[*]}. Install them, or micromamba, and run this again." >&2
  exit 1
fi
