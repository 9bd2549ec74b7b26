# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where Tilewright is installed>
cmake_minimum_required(VERSION 3.16)
project(layer LANGUAGES CXX)

find_package(tilewright 0.1 REQUIRED)
add_executable(layer layer.cpp)
target_compile_features(layer PRIVATE cxx_std_17)
target_link_libraries(layer PRIVATE tilewright::tilewright)
