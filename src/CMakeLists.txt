add_library(
  tilewright SHARED
  core/context.cpp
  core/devices.cpp
  core/helpers.cpp
  core/log.cpp
  core/plan.cpp
  core/plugin_choice.cpp
  core/plugin_file.cpp
  core/tensor.cpp
  core/trace.cpp
  core/version.cpp
  ops/kv_cache/cache_tensor.cpp
  ops/kv_cache/kv_copy.cpp
  ops/kv_cache/kv_write.cpp
  ops/copy/copy.cpp
  ops/copy/normal_form.cpp
  ops/argmax/argmax.cpp
  ops/attention/attention.cpp
  ops/gather/gather.cpp
  ops/rms_norm/rms_norm.cpp
  ops/rotary/rotary.cpp
  ops/epilogue/backward.cpp
  ops/epilogue/batches.cpp
  ops/epilogue/epilogue.cpp
  ops/epilogue/operands.cpp
  ops/linear/input_rows.cpp
  ops/linear/linear.cpp
  ops/linear/product.cpp
  ops/linear/quantize_rows.cpp
  weight/ortho_packer.cpp
  weight/formats/csr.cpp
  weight/ortho.cpp
  quantizer/calibration.cpp
  quantizer/group_fit.cpp
  quantizer/host_matrix.cpp
  quantizer/quantize_weight.cpp
  quantizer/weight_job.cpp
  weight/formats/checkpoint.cpp
  weight/formats/code_readers.cpp
  weight/column_order.cpp
  weight/dequantize.cpp
  weight/formats/gptq_zeros.cpp
  core/host_tensor.cpp
  weight/packer.cpp
  weight/shard.cpp
  weight/weight.cpp)
add_library(tilewright::tilewright ALIAS tilewright)
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> PRIVATE .)
if(TW_HAS_CUDA)
  # NVTX is only headers.
  target_include_directories(tilewright SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(core/trace.cpp PROPERTIES COMPILE_DEFINITIONS TW_HAS_CUDA)
endif()
target_link_libraries(tilewright PRIVATE tw_common tw_spdlog ${CMAKE_DL_LIBS})
tw_seal(tilewright library.map)

add_subdirectory(cli)
