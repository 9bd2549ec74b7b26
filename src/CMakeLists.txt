add_library(
  tilewright SHARED
  context.cpp
  devices.cpp
  helpers.cpp
  log.cpp
  plan.cpp
  plugin_choice.cpp
  plugin_file.cpp
  tensor.cpp
  trace.cpp
  version.cpp
  cache/cache_tensor.cpp
  cache/kv_copy.cpp
  cache/kv_write.cpp
  copy/copy.cpp
  copy/normal_form.cpp
  decoder/argmax.cpp
  decoder/attention.cpp
  decoder/gather.cpp
  decoder/rms_norm.cpp
  decoder/rotary.cpp
  epilogue/backward.cpp
  epilogue/batches.cpp
  epilogue/epilogue.cpp
  epilogue/operands.cpp
  linear/input_rows.cpp
  linear/linear.cpp
  linear/product.cpp
  linear/quantize_rows.cpp
  ortho/cell_packer.cpp
  ortho/csr.cpp
  ortho/ortho.cpp
  quantizer/calibration.cpp
  quantizer/group_fit.cpp
  quantizer/host_matrix.cpp
  quantizer/quantize_weight.cpp
  quantizer/weight_job.cpp
  weight/checkpoint.cpp
  weight/code_readers.cpp
  weight/column_order.cpp
  weight/dequantize.cpp
  weight/gptq_zeros.cpp
  weight/host_tensor.cpp
  weight/packer.cpp
  weight/shard.cpp
  weight/weight.cpp)
add_library(tilewright::tilewright ALIAS tilewright)
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> PRIVATE .)
if(TW_HAS_CUDA)
  # NVTX is only headers.
  target_include_directories(tilewright SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(trace.cpp PROPERTIES COMPILE_DEFINITIONS TW_HAS_CUDA)
endif()
target_link_libraries(tilewright PRIVATE tw_common tw_spdlog ${CMAKE_DL_LIBS})
tw_seal(tilewright library.map)

add_subdirectory(cli)
