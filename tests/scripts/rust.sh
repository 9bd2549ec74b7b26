#!/bin/sh
# rust.sh LIBRARY_DIR: the crate follows the header, and its example runs.
set -eu
crate=$(dirname "$0")/../../src/rust
. "$(dirname "$0")/expect.sh"
expect 0 "" "$crate/generate.sh" --check
if ! cargo --version > /dev/null 2>&1; then
  echo "skipped in part: there is no cargo"
  exit 77
fi
export TW_LIBRARY_DIR="$1" LD_LIBRARY_PATH="$1" RUSTFLAGS="-D warnings" CARGO_TARGET_DIR="$scratch"
expect 0 "[64.0, -64.0]" cargo run --frozen --manifest-path "$crate/Cargo.toml" --example layer
