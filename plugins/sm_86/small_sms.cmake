# The rows for SMs with 99 KB of shared memory.
tw_kernels(
  portable
  FAMILY TUNED
  TYPES int4:f16 int4:bf16
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 4, .resident = 2"
        ".tokens = 8, .bands = 2, .row_warps = 4, .k_warps = 2, .resident = 2"
        ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 4, .resident = 2"
        ".tokens = 16, .bands = 2, .row_warps = 4, .k_warps = 2, .stages = 3, .resident = 2"
        ".tokens = 32, .bands = 2, .row_warps = 2, .k_warps = 2, .stages = 3, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 8"
        # Few rows, so that a small layer has a block for most SMs without a second launch.
        ".tokens = 8, .bands = 1, .row_warps = 1, .k_warps = 4, .stages = 3, .resident = 4"
        ".tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3"
        ".tokens = 16, .bands = 1, .row_warps = 3, .k_warps = 3, .stages = 3")

tw_kernels(
  portable
  FAMILY TUNED
  TYPES dense_f16:f16 dense_bf16:bf16
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3"
        ".tokens = 128, .bands = 2, .row_warps = 4")
