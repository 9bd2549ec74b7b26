# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
tw_kernels(
  hopper
  TYPES int4:f16 int4:bf16
  TILES ".tokens = 8, .groups = 2, .resident = 2"
        ".tokens = 8, .groups = 3"
        ".tokens = 8, .groups = 4"
        ".tokens = 8, .groups = 7, .by_warps = true, .fewest_groups = 5"
        ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 16, .groups = 3"
        ".tokens = 16, .groups = 4"
        ".tokens = 16, .groups = 7, .by_warps = true, .fewest_groups = 5"
        ".tokens = 32, .groups = 2, .resident = 2"
        ".tokens = 32, .groups = 3"
        ".tokens = 32, .groups = 4"
        ".tokens = 64, .groups = 2, .looks_ahead = true"
        ".tokens = 64, .groups = 3"
        ".tokens = 64, .groups = 4, .registers = 112"
        ".tokens = 96, .groups = 2, .looks_ahead = true"
        ".tokens = 96, .groups = 3, .registers = 160"
        ".tokens = 128, .groups = 2, .looks_ahead = true"
        ".tokens = 128, .groups = 3, .registers = 160"
        ".tokens = 192, .groups = 2, .registers = 232"
        ".tokens = 256, .groups = 2, .registers = 232")

tw_kernels(
  hopper
  TYPES dense_f16:f16 dense_bf16:bf16
  TILES ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 32, .groups = 2, .resident = 2"
        ".tokens = 64, .groups = 2"
        ".tokens = 128, .groups = 2"
        ".tokens = 128, .groups = 3"
        ".tokens = 192, .groups = 2, .registers = 232"
        ".tokens = 256, .groups = 2, .registers = 232")

tw_kernels(
  hopper
  TYPES int4:int8
  TILES ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 16, .groups = 3"
        ".tokens = 16, .groups = 4"
        ".tokens = 16, .groups = 7, .by_warps = true, .fewest_groups = 5"
        ".tokens = 32, .groups = 2, .resident = 2"
        ".tokens = 32, .groups = 3"
        ".tokens = 32, .groups = 4"
        ".tokens = 64, .groups = 2, .looks_ahead = true"
        ".tokens = 64, .groups = 3"
        ".tokens = 64, .groups = 4, .registers = 112"
        ".tokens = 128, .groups = 2, .looks_ahead = true"
        ".tokens = 128, .groups = 3, .registers = 160"
        ".tokens = 192, .groups = 2, .registers = 232"
        ".tokens = 192, .groups = 3, .registers = 160"
        ".tokens = 256, .groups = 2, .registers = 232")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES int4:int8
  TILES ".tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2")

tw_block_kernels(
  hopper
  WEIGHTS ${tw_block_types}
  COMPUTE f16 bf16
  TILES ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 16, .groups = 4"
        ".tokens = 64, .groups = 2, .looks_ahead = true"
        ".tokens = 128, .groups = 2, .looks_ahead = true")

# The commonest types get more. Wide codes leave room for three stages only with fewer tokens.
tw_block_kernels(
  hopper
  WEIGHTS q4_k q6_k int8 fp8 mxfp4 nvfp4 nf4
  COMPUTE f16 bf16
  TILES ".tokens = 8, .groups = 2, .resident = 2"
        ".tokens = 8, .groups = 4"
        ".tokens = 32, .groups = 2, .resident = 2")

tw_block_kernels(
  hopper
  WEIGHTS q4_k mxfp4 nvfp4
  COMPUTE f16 bf16
  TILES ".tokens = 256, .groups = 2, .registers = 232")

tw_block_kernels(
  hopper
  WEIGHTS q6_k int8 fp8 nf4
  COMPUTE f16 bf16
  TILES ".tokens = 192, .groups = 2, .registers = 232"
        ".tokens = 224, .groups = 2, .registers = 232")

tw_block_kernels(
  hopper
  WEIGHTS int8
  COMPUTE int8
  TILES ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 16, .groups = 4"
        ".tokens = 64, .groups = 2, .looks_ahead = true"
        ".tokens = 128, .groups = 2, .looks_ahead = true"
        ".tokens = 256, .groups = 2, .registers = 232")

tw_block_kernels(
  hopper
  WEIGHTS fp8
  COMPUTE fp8
  TILES ".tokens = 16, .groups = 2, .resident = 2"
        ".tokens = 16, .groups = 4"
        ".tokens = 32, .groups = 2, .resident = 2"
        ".tokens = 64, .groups = 3"
        ".tokens = 128, .groups = 2, .registers = 232"
        ".tokens = 128, .groups = 3, .registers = 160"
        ".tokens = 256, .groups = 2, .registers = 232")

include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/fallbacks.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/experts.cmake)
