# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/large_sms.cmake)

# sm_120 assembles these for this plugin too, which is far quicker than compiling them again.
tw_borrow(sm_120 FILES common)

# Here mma.sync widens FP8 operands to FP16 first, which leaves no registers for two bands of 64 tokens.
list(POP_BACK wide_tiles)
tw_block_kernels(portable FAMILY TUNED WEIGHTS fp8 COMPUTE fp8 TILES ${wide_tiles}
                 ".tokens = 64, .bands = 1, .row_warps = 8")
