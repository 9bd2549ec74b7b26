# Ada's SMs have the registers and the shared memory of sm_86's, and so take the same kernels.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_86/manifest.cmake)

tw_block_kernels(portable FAMILY TUNED WEIGHTS fp8 COMPUTE fp8 TILES ${wide_tiles})
