#!/bin/sh
# install.sh BUILD: programs of others against an installed tree that has been moved, and against the archive.
set -eu
build=$1
examples=$(cd "$(dirname "$0")/../../examples" && pwd)
. "$(dirname "$0")/expect.sh"
cd "$scratch"

expect 0 "" cmake --install "$build" --prefix first
mv first "moved tree"
tree="$PWD/moved tree"
library=$(find "$tree" -name libtilewright.so)
expect 0 "libtilewright.so.1]" readelf --dynamic "$library"
expect 0 "moved tree" env CUDA_VISIBLE_DEVICES= "$tree/bin/tw" info

expect 0 "" "${CC:-cc}" -O2 -I "$tree/include" "$examples/demo.c" -o demo -ldl -lm
expect 0 "" ./demo "$library"

expect 0 "" cmake -S "$examples/find_package" -B user -DCMAKE_PREFIX_PATH="$tree"
expect 0 "" cmake --build user
expect 0 "[64, -64]" user/layer

expect 0 "" cpack --config "$build/CPackConfig.cmake" -B archive
mkdir unpacked
tar -xzf archive/tilewright-*.tar.gz -C unpacked --strip-components 1
PKG_CONFIG_PATH=$(dirname "$(find "$PWD/unpacked" -name tilewright.pc)")
export PKG_CONFIG_PATH
if ! command -v pkg-config > /dev/null; then
  echo "skipped in part: there is no pkg-config"
  exit 77
fi
# shellcheck disable=SC2046
expect 0 "" "${CXX:-c++}" -std=c++17 "$examples/find_package/layer.cpp" $(pkg-config --cflags --libs tilewright) -o layer
expect 0 "[64, -64]" env LD_LIBRARY_PATH="$(pkg-config --variable=libdir tilewright)" ./layer
