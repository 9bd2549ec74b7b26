# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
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
        ".tokens = 64, .bands = 2, .row_warps = 8")

tw_kernels(
  portable
  FAMILY TUNED
  TYPES dense_f16:f16 dense_bf16:bf16
  TILES ".tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 2"
        ".tokens = 64, .bands = 2, .row_warps = 4, .stages = 3"
        ".tokens = 128, .bands = 2, .row_warps = 4")

# These tiles fit in its shared memory too, and its SMs run sm_80's machine code.
tw_borrow(sm_80 FILES a8 block_types fallbacks experts)
