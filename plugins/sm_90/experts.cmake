# The kernels for experts. Each width costs a main loop for each decoder, so only the commonest types get many.
tw_block_kernels(
  grouped_hopper
  WEIGHTS int4 mxfp4
  COMPUTE f16 bf16
  TILES ".tokens = 64, .groups = 4, .registers = 112, .widths = {8, 16, 32, 48, 64}"
        ".tokens = 128, .groups = 3, .registers = 160, .widths = {32, 64, 96, 128}"
        ".tokens = 256, .groups = 2, .registers = 232, .widths = {64, 128, 160, 192, 224, 256}")

tw_kernels(
  grouped_hopper
  TYPES int4:int8
  TILES ".tokens = 64, .groups = 4, .registers = 112, .widths = {16, 32, 48, 64}"
        ".tokens = 256, .groups = 2, .registers = 232, .widths = {64, 96, 128, 160, 192, 224, 256}")

set(other_types ${tw_block_types})
list(REMOVE_ITEM other_types mxfp4)
tw_block_kernels(
  grouped_hopper
  WEIGHTS ${other_types}
  COMPUTE f16 bf16
  TILES ".tokens = 32, .groups = 4, .registers = 112, .widths = {16, 32}"
        ".tokens = 128, .groups = 3, .registers = 160, .widths = {64, 96, 128}")

tw_kernels(
  grouped_hopper
  TYPES dense_f16:f16 dense_bf16:bf16
  TILES ".tokens = 256, .groups = 2, .registers = 232, .widths = {16, 32, 64, 128, 192, 256}")

include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/standard_experts.cmake)
