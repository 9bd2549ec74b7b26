# Ada's SMs have the registers and the shared memory of sm_86's, and so take the same kernels.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_86/manifest.cmake)

tw_block_kernels(
  portable
  FAMILY TUNED
  WEIGHTS fp8
  COMPUTE fp8
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 3, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")
