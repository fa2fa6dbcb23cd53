#!/bin/sh
# The arguments are pip's.
set -e
python3 -m venv "$DEPS/venv"
export SETUPTOOLS_SCM_PRETEND_VERSION=1000
"$DEPS/venv/bin/python" -m pip install -q --no-cache-dir "$@"
for site in "$DEPS"/venv/lib/python*/site-packages; do
  printf '%s\n' "$PWD/src" "$PWD" >"$site/workspace.pth"
  # The project's description may tell of fixes that other tasks ask for.
  find "$site" -maxdepth 2 -name direct_url.json -printf '%h/METADATA\0' | xargs -0r sed -i '/^$/q'
done
# A build may write a module with the version, which the package then imports.
find . -name '*version.py' -newer "$DEPS/venv/pyvenv.cfg" -print0 |
  tar -cf "$DEPS/generated.tar" --null -T -
