#!/bin/sh
# exports.sh HEADER LIBRARY PLUGIN...: each exports just its interface, and needs nothing but libc.
set -eu

exported() { nm --dynamic --defined-only "$1" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort; }
expect() {
  [ "$2" = "$3" ] || { printf '%s\nexpected:\n%s\nfound:\n%s\n' "$1" "$2" "$3"; exit 1; }
}

expect "exports of $2" "$(grep -E '^[a-z].* tw_[a-z_]+\(' "$1" | grep -oE 'tw_[a-z_]+\(' | tr -d '(' | sort)" "$(exported "$2")"
shift
for module in "$@"; do
  [ "$module" = "$1" ] || expect "exports of $module" tw_plugin "$(exported "$module")"
  others=$(readelf --dynamic "$module" | awk '/NEEDED/ && !/\[(lib(c|m|dl|rt|pthread)\.so|ld-linux)/ { print $NF }')
  expect "libraries that $module needs" "" "$others"
done
