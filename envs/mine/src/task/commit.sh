#!/bin/sh
# The starting state becomes the only commit, byte for byte.
set -e
cd /workspace
git init -q --template=
mkdir -p .git/info
echo '* -text -eol -ident -filter -working-tree-encoding' >.git/info/attributes
printf '%s\n' /node_modules __pycache__ >.git/info/exclude
git add -A "$@"
GIT_AUTHOR_DATE='946684800 +0000' GIT_COMMITTER_DATE='946684800 +0000' \
  git -c user.name=Temper -c user.email=temper@localhost -c gc.auto=0 -c maintenance.auto=false \
  commit -q --allow-empty -m 'Initial commit'
