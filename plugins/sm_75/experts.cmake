# The kernels for experts.
set(few_tokens ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2")
set(many_tokens ".tokens = 64, .bands = 1, .row_warps = 4")
tw_block_kernels(grouped_portable FAMILY TUNED WEIGHTS int4 ${tw_block_types} dense_f16 COMPUTE f16
                 TILES ${few_tokens} ${many_tokens})
tw_kernels(grouped_portable FAMILY TUNED TYPES int4:int8 TILES ${few_tokens} ${many_tokens})

include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/standard_experts.cmake)
