# The GPU plugins, which share their sources and differ in their architecture and manifest. Called from plugins/.
include(${CMAKE_CURRENT_LIST_DIR}/manifests.cmake)

function(tw_add_gpu_plugin capability)
  set(plugin sm_${capability})
  tw_read_manifest(${capability})
  if(NOT TW_HAS_CUDA)
    return()
  endif()

  set(targets sm_${architecture_CODE})
  if(architecture_WITH_PTX)
    list(APPEND targets compute_${architecture_CODE})
  endif()
  # The same source, with the same __CUDA_ARCH__, assembled for the GPU at hand.
  if(TW_TEST_ON GREATER capability AND NOT architecture_CODE MATCHES "a$")
    list(APPEND targets sm_${TW_TEST_ON})
  endif()
  list(TRANSFORM targets PREPEND --generate-code=arch=compute_${architecture_CODE},code=)
  # PTX makes a plugin the largest. Drivers from before CUDA 12.4 cannot read this compression.
  if(architecture_WITH_PTX AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
    list(APPEND targets --compress-mode=size)
  endif()
  # Whatever links this is compiled for the architecture.
  add_library(tw_${plugin} INTERFACE)
  target_link_libraries(tw_${plugin} INTERFACE tw_gpu)
  target_compile_options(tw_${plugin} INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${targets}>")
  target_compile_definitions(tw_${plugin} INTERFACE TW_PLUGIN=${plugin} TW_ARCHITECTURE_HEADER="${plugin}/architecture.h")

  # The GEMM kernels are apart, so that another plugin can borrow them.
  list(POP_FRONT manifest_sources manifest)
  if(manifest_sources)
    add_library(tw_gemm_${plugin} STATIC EXCLUDE_FROM_ALL ${manifest_sources})
    target_link_libraries(tw_gemm_${plugin} PRIVATE tw_${plugin})
  endif()
  if(NOT capability IN_LIST TW_ARCHITECTURES)
    return()
  endif()

  file(GLOB kernels CONFIGURE_DEPENDS cuda/ops/*/*.cu cuda/gemm/*/*.cu)
  if(kWgmma IN_LIST architecture_FEATURES)
    list(FILTER kernels EXCLUDE REGEX "/attention/prefill\\.cu$")
  else()
    list(FILTER kernels EXCLUDE REGEX "/wgmma_[^/]*$")
  endif()
  tw_add_plugin(${plugin} cuda/plugin/entry.cpp ${kernels} ${manifest})
  foreach(owner ${plugin} ${manifest_lenders})
    target_link_libraries(tw_plugin_${plugin} PRIVATE $<TARGET_NAME_IF_EXISTS:tw_gemm_${owner}>)
  endforeach()
  target_link_libraries(tw_plugin_${plugin} PRIVATE tw_${plugin})
  # The names of the kernels' host stubs take most of a megabyte.
  target_link_options(tw_plugin_${plugin} PRIVATE $<$<CONFIG:Release>:-s>)
endfunction()
