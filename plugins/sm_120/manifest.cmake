# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_86/small_sms.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

tw_block_kernels(portable FAMILY TUNED WEIGHTS fp8 COMPUTE fp8 TILES ${wide_tiles})
