# shellcheck shell=bash
# What the scripts that provide tools have in common. They source it from the repository's root.

# Prints the full path of tmp/NAME in Cargo's target folder.
tool_folder() {
  local scratch="${CARGO_TARGET_DIR:-target}/tmp"
  mkdir -p "$scratch" && (cd "$scratch" && echo "$PWD/$1")
}

# Usage: is_whole ENVIRONMENT MARKER EXPECTED
# An environment cannot be renamed, so a file that is written last is what shows that it is whole.
is_whole() {
  [ -x "$1/bin/python" ] && cmp -s "$1/$2" "$3"
}

# Usage: pip_install ENVIRONMENT ARGUMENT...
# -I keeps the user's own packages from standing in for these.
pip_install() {
  "$1/bin/python" -I -m pip install -q --disable-pip-version-check --no-compile \
    --root-user-action ignore --only-binary :all: "${@:2}"
}

# Usage: conda_tool NAME PACKAGE...
# Installs packages of conda-forge as tmp/NAME, unless they are there.
conda_tool() {
  local folder manager
  folder="$(tool_folder "$1")"
  cmp -s "$folder/whole" <(echo "$@") && return
  if ! manager="$(command -v micromamba || command -v mamba || command -v conda)"; then
    echo "Install micromamba, and run this again." >&2
    return 1
  fi
  rm -rf "$folder"
  MAMBA_COMPILE_PYC=false "$manager" create -q -y -p "$folder" --override-channels -c conda-forge \
    "${@:2}"
  echo "$@" >"$folder/whole"
}

# Usage: pip_tool NAME REQUIREMENTS
# Makes tmp/NAME an environment with the packages that this file lists, unless it is one.
pip_tool() {
  local folder
  folder="$(tool_folder "$1")"
  is_whole "$folder" requirements.txt "$2" && return
  rm -rf "$folder"
  python3 -m venv "$folder"
  pip_install "$folder" -r "$2"
  cp "$2" "$folder/requirements.txt"
}
