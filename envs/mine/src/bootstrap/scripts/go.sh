#!/bin/sh
set -e
go mod download
# Only others' code is compiled ahead, since every task of the repository can read $DEPS.
go list -e -deps -test -f '{{if or .Standard (and .Module (not .Module.Main))}}{{.ImportPath}}{{end}}' ./... |
  grep -v ' ' | xargs go build
rm -f "$GOCACHE/trim.txt"
mv "$GOCACHE" "$DEPS/cache"
