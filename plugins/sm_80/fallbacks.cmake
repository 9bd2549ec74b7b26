# The rows of the wmma and standard families that every plugin from sm_80 on has.
tw_kernels(
  portable
  FAMILY WMMA
  TYPES int4:f16 int4:bf16
  TILES ".tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES int4:f32
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 16, .bands = 2, .row_warps = 4, .resident = 3")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES dense_f16:f16 dense_bf16:bf16
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES dense_f16:f32 dense_bf16:f32 dense_f32:f32
  TILES ".tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 16, .bands = 2, .row_warps = 4, .resident = 2")

tw_kernels(
  portable
  FAMILY STANDARD
  TYPES int4:int8
  TILES ".tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2")

tw_block_kernels(
  portable
  FAMILY STANDARD
  WEIGHTS ${tw_block_types}
  COMPUTE f32
  TILES ".tokens = 16, .bands = 2, .row_warps = 4, .resident = 2")
