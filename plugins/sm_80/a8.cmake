# The rows of INT4 in mode a8 that every plugin from sm_80 on has, but for sm_90.
tw_kernels(
  portable
  FAMILY TUNED
  TYPES int4:int8
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 4, .resident = 2"
        ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 4, .resident = 2"
        ".tokens = 32, .bands = 2, .row_warps = 2, .k_warps = 2, .stages = 3, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2"
        ".tokens = 96, .bands = 2, .row_warps = 8, .stages = 3")

tw_kernels(
  portable
  FAMILY WMMA
  TYPES int4:int8
  TILES ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2")
