add_executable(
  tw
  main.cpp
  info.cpp
  bench/attention.cpp
  bench/batches.cpp
  bench/bench.cpp
  bench/blocks.cpp
  bench/decoder.cpp
  bench/delta_net.cpp
  bench/experts.cpp
  bench/layer.cpp
  bench/memory_ops.cpp
  bench/options.cpp
  bench/report.cpp
  bench/sample.cpp
  bench/station.cpp
  bench/workload.cpp
  check/check.cpp
  check/products.cpp
  check/row_operations.cpp
  check/sequence_layers.cpp
  check/trial.cpp
  check/weights.cpp)
target_include_directories(tw PRIVATE .)
target_link_libraries(tw PRIVATE tilewright ${CMAKE_DL_LIBS})
set(toolchain "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

# The benchmark opens the driver and cuBLASLt when it needs them, so that `tw` starts anywhere.
if(TW_HAS_CUDA)
  target_sources(tw PRIVATE bench/cublas.cpp bench/gpu_station.cpp)
  target_include_directories(tw SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set(TW_CUBLAS_DIR ${CUDAToolkit_LIBRARY_DIR} CACHE PATH "Where tw bench looks for cuBLASLt if the loader finds none")
  target_compile_definitions(tw PRIVATE TW_HAS_CUDA TW_CUDA_LIBRARY_DIR="${TW_CUBLAS_DIR}")
  string(APPEND toolchain " and CUDA ${CUDAToolkit_VERSION}")
endif()
set_source_files_properties(check/check.cpp PROPERTIES COMPILE_DEFINITIONS TW_TOOLCHAIN="${toolchain}")
# Tables of samples gain nothing from optimization, and compile much faster without.
set_source_files_properties(check/products.cpp check/row_operations.cpp check/sequence_layers.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
