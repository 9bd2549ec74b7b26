tw_generate_build_id(${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
add_library(tw_common STATIC common/util/thread_pool.cpp ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
target_include_directories(tw_common PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tw_common SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/manifests)
target_link_libraries(tw_common PUBLIC Threads::Threads)

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
tw_add_plugin(cpu ${cpu_sources})
target_compile_options(tw_plugin_cpu PRIVATE -Wno-psabi) # Its vectors never pass between instruction sets.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang) # In place of `flatten`: see cpu/instruction_sets.h.
  target_compile_options(tw_plugin_cpu PRIVATE "SHELL:-mllvm -inline-threshold=20000"
                                               "SHELL:-mllvm -locally-hot-callsite-threshold=20000")
endif()
# Fused multiply-adds in the kernels.
set_source_files_properties(cpu/accumulate_baseline.cpp cpu/attention.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# None in the epilogue, which must give the same bits after a product as alone, nor where x is rounded or turned.
set_source_files_properties(cpu/epilogue.cpp cpu/finish_tile.cpp cpu/rotary_write.cpp cpu/staging.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# The GPU heuristics are tested where there is no CUDA.
add_library(tw_heuristics STATIC cuda/gemm/hopper/cost.cpp cuda/gemm/hopper/grouped_schedule.cpp
                                 cuda/gemm/hopper/heuristic.cpp cuda/gemm/hopper/selector.cpp cuda/gemm/portable/selector.cpp)
target_link_libraries(tw_heuristics PUBLIC tw_common)

# The host code that all GPU plugins share.
if(TW_HAS_CUDA)
  file(GLOB gpu_sources CONFIGURE_DEPENDS cuda/runtime/*.cpp cuda/gemm/*/*gemm.cpp cuda/ops/*/*.cpp)
  add_library(tw_gpu STATIC ${gpu_sources})
  target_link_libraries(tw_gpu PUBLIC tw_heuristics CUDA::cudart_static)
endif()

file(GLOB capabilities CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} sm_*)
list(TRANSFORM capabilities REPLACE "^sm_" "")
foreach(capability IN LISTS TW_ARCHITECTURES)
  if(NOT capability IN_LIST capabilities)
    message(FATAL_ERROR "TW_ARCHITECTURES has ${capability}; expected some of ${capabilities}.")
  endif()
endforeach()
foreach(capability IN LISTS capabilities)
  tw_add_gpu_plugin(${capability})
endforeach()
