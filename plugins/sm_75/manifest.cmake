# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
tw_kernels(
  portable
  FAMILY TUNED
  TYPES int4:f16
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .resident = 2"
        ".tokens = 16, .bands = 2, .row_warps = 4, .k_warps = 2"
        ".tokens = 32, .bands = 2, .row_warps = 4, .resident = 2"
        ".tokens = 64, .bands = 1, .row_warps = 8"
        ".tokens = 16, .bands = 1, .row_warps = 3, .k_warps = 2, .resident = 2")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES int4:f16
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2"
        ".tokens = 32, .bands = 2, .row_warps = 4")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES int4:f32
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4"
        ".tokens = 16, .bands = 2, .row_warps = 4, .resident = 2")

tw_kernels(
  portable
  FAMILY TUNED
  TYPES dense_f16:f16
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES dense_f16:f16
  TILES ".tokens = 32, .bands = 1, .row_warps = 4, .resident = 2")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES dense_f16:f32 dense_bf16:f32 dense_f32:f32
  TILES ".tokens = 8, .bands = 1, .row_warps = 4")

tw_kernels(
  portable
  FAMILY TUNED
  TYPES int4:int8
  TILES ".tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES int4:int8
  TILES ".tokens = 32, .bands = 2, .row_warps = 4")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES int4:int8
  TILES ".tokens = 8, .bands = 1, .row_warps = 4, .resident = 2")

tw_block_kernels(
  portable
  FAMILY TUNED
  WEIGHTS ${tw_narrow_types}
  COMPUTE f16
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .resident = 2"
        ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2"
        ".tokens = 64, .bands = 1, .row_warps = 4")

# Two blocks with wider codes would not fit an SM's shared memory, so each may have all the registers.
set(wide_tiles ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4"
               ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2"
               ".tokens = 64, .bands = 1, .row_warps = 4")
tw_block_kernels(portable FAMILY TUNED WEIGHTS ${tw_wide_types} COMPUTE f16 TILES ${wide_tiles})
tw_block_kernels(portable FAMILY TUNED WEIGHTS int8 COMPUTE int8 TILES ${wide_tiles})

tw_block_kernels(
  portable
  FAMILY STANDARD
  WEIGHTS ${tw_block_types}
  COMPUTE f32
  TILES ".tokens = 16, .bands = 2, .row_warps = 4, .resident = 2")

include(${CMAKE_CURRENT_LIST_DIR}/experts.cmake)
