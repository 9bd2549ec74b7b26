#!/bin/sh
# subproject.sh BUILD: a parent project that adds this one keeps its own build type, asserts and target names.
set -eu
build=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
. "$(dirname "$0")/expect.sh"
cd "$scratch"

cat > CMakeLists.txt << END
cmake_minimum_required(VERSION 3.25)
project(parent C)
add_subdirectory("$root" tilewright)
foreach(name demo layer local plugin_cpu)
  add_library(\${name} OBJECT parent.c)
endforeach()
target_include_directories(demo PRIVATE \$<TARGET_PROPERTY:tilewright::tilewright,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(layer runtime)
END
cat > parent.c << END
#include <tilewright/tilewright.h>
#if defined(NDEBUG) || defined(__OPTIMIZE__)
#error "the parent's flags were changed"
#endif
END

# The headers that the build unpacked, so that they are not fetched again.
mkdir -p out/tilewright
[ ! -d "$build/packages" ] || ln -s "$build/packages" out/tilewright/packages
expect 0 "" env -u CMAKE_BUILD_TYPE -u CFLAGS cmake -S . -B out -DTW_CUDA=OFF
expect 0 "" grep -x "CMAKE_BUILD_TYPE:STRING=" out/CMakeCache.txt
expect 0 "" cmake --build out --target demo
expect 0 "-O3" grep "plugins/cpu/tile.cpp" out/compile_commands.json
