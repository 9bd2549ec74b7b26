#!/bin/sh
# generate.sh [--check]: writes src/bindings.rs and the crate's version from the header, with bindgen and rustfmt.
# --check needs neither, and fails if the header's declarations have changed since.
set -eu
cd "$(dirname "$0")"
header=../../include/tilewright/tilewright.h
stamp="// Written by generate.sh from declarations with the hash $(perl -0pe 's{/\*.*?\*/|\s}{}gs' $header | cksum | tr ' ' -)."

if [ "${1:-}" = --check ]; then
  [ "$(head -n 1 src/bindings.rs)" = "$stamp" ] && exit
  echo "tilewright.h has changed: run src/rust/generate.sh, which needs bindgen (apt-get install bindgen)."
  exit 1
fi

bindings=$(bindgen $header --allowlist-file '.*/tilewright\.h' --no-recursive-allowlist --with-derive-default --use-core \
  --ctypes-prefix core::ffi --no-doc-comments --no-layout-tests)
# The header's enums have no names. The first is that of the statuses.
bindings=$(echo "$bindings" | sed '/^pub type _bindgen_ty_/d; s/_bindgen_ty_1\b/tw_status/; s/_bindgen_ty_[0-9]*/u32/' | rustfmt)
printf '%s\n%s\n' "$stamp" "$bindings" > src/bindings.rs

version=$(sed -n 's/^#define TW_VERSION_[A-Z]* //p' $header | paste -sd .)
sed -i "s/^version = \".*/version = \"$version\"/" Cargo.toml Cargo.lock
