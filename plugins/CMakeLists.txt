tw_generate_build_id(${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
add_library(tw_common STATIC common/util/thread_pool.cpp ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
target_include_directories(tw_common PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tw_common PUBLIC Threads::Threads)

tw_add_plugin(cpu cpu/attention.cpp cpu/copies.cpp cpu/entry.cpp cpu/epilogue.cpp cpu/linear.cpp cpu/tile.cpp)
# Fused multiply-adds in the kernels, whose vectors never pass through a call.
set_source_files_properties(cpu/attention.cpp cpu/tile.cpp PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi")
# None in the epilogue, which must give the same bits after a product as alone.
set_source_files_properties(cpu/epilogue.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# The GPU heuristics are tested where there is no CUDA.
add_library(tw_heuristics STATIC cuda/gemm/hopper/cost.cpp cuda/gemm/hopper/heuristic.cpp cuda/gemm/hopper/selector.cpp
                                 cuda/gemm/portable/selector.cpp)
target_link_libraries(tw_heuristics PUBLIC tw_common)

if(TW_HAS_CUDA)
  add_library(
    tw_gpu STATIC
    cuda/ops/attention/plan.cpp
    cuda/ops/kv_cache/plan.cpp
    cuda/ops/copy/plan.cpp
    cuda/runtime/tiled_matrix.cpp
    cuda/ops/epilogue/plan.cpp
    cuda/ops/linear/plan.cpp
    cuda/ops/linear/quantize_rows_plan.cpp
    cuda/gemm/hopper/gemm.cpp
    cuda/ops/rms_norm/plan.cpp
    cuda/plugin/common_device.cpp
    cuda/plugin/tiled_device.cpp
    cuda/runtime/device.cpp
    cuda/runtime/driver.cpp
    cuda/runtime/kernel.cpp
    cuda/gemm/portable/gemm.cpp)
  target_link_libraries(tw_gpu PUBLIC tw_heuristics CUDA::cudart_static)
  foreach(architecture IN LISTS TW_ARCHITECTURES)
    tw_add_gpu_plugin(${architecture})
  endforeach()
endif()
