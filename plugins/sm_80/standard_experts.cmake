# The standard family's kernels for experts, which every plugin has.
tw_block_kernels(
  grouped_portable
  FAMILY STANDARD
  WEIGHTS int4 ${tw_block_types} dense_f16 dense_bf16 dense_f32
  COMPUTE f32
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .resident = 2")

tw_kernels(
  grouped_portable
  FAMILY STANDARD
  TYPES int4:int8
  TILES ".tokens = 8, .bands = 1, .row_warps = 4, .resident = 2")
