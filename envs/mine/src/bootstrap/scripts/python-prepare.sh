#!/bin/sh
set -e
tar -xmof "$DEPS/generated.tar" --skip-old-files
