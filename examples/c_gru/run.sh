#!/bin/sh
# Checks the C GRU. Arguments go to the compiler: try -DGATE_BUG.
set -e
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc -O2 "$@" "$(dirname "$0")/gru.c" -o "$work/gru" -lm
conformance export "$work/cases" --convention pytorch -k 'gru-after-op14-f32 or gru-after-t8n16i64h64-op14-f32'
"$work/gru" "$work"/cases/test_*
conformance run --outputs "$work/cases"
