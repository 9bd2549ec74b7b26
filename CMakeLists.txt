cmake_minimum_required(VERSION 3.25)

file(STRINGS include/tilewright/tilewright.h version_lines REGEX "^#define TW_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers "." version)
project(tilewright VERSION ${version} LANGUAGES C CXX)

set(TW_CUDA AUTO CACHE STRING "Build the GPU plugins: ON, OFF, or AUTO for whenever nvcc is found")
option(TW_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TW_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/modules.cmake)

add_subdirectory(plugins)
add_subdirectory(src)
add_subdirectory(examples)
tw_add_local_target()
if(TW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
