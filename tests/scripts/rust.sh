#!/bin/sh
# rust.sh LIBRARY_DIR: the Rust example.
set -eu
. "$(dirname "$0")/expect.sh"
if ! rustc --version > /dev/null 2>&1; then
  echo "skipped: there is no rustc"
  exit 77
fi
expect 0 "" rustc --edition 2021 -D warnings -L "$1" "$(dirname "$0")/../../examples/layer.rs" -o "$scratch/layer"
expect 0 "[64.0, -64.0]" env LD_LIBRARY_PATH="$1" "$scratch/layer"
