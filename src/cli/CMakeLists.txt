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
  bench/workload.cpp)
target_include_directories(tw PRIVATE .)
target_link_libraries(tw PRIVATE tilewright ${CMAKE_DL_LIBS})

# The benchmark opens the driver and cuBLASLt when it needs them, so that `tw` starts anywhere.
if(TW_HAS_CUDA)
  target_sources(tw PRIVATE bench/cublas.cpp bench/gpu_station.cpp)
  target_include_directories(tw SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(tw PRIVATE TW_HAS_CUDA TW_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()
