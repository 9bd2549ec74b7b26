# The kernels for experts that every plugin from sm_80 on has, but for sm_90.
set(few_tokens ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 3, .resident = 2")
set(many_tokens ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")
tw_block_kernels(grouped_portable FAMILY TUNED WEIGHTS int4 ${tw_block_types} COMPUTE f16 bf16
                 TILES ${few_tokens} ${many_tokens})
tw_kernels(grouped_portable FAMILY TUNED TYPES int4:int8 dense_f16:f16 dense_bf16:bf16
           TILES ${few_tokens} ${many_tokens})

# The commonest types get a tile for a single token.
tw_block_kernels(
  grouped_portable
  FAMILY TUNED
  WEIGHTS int4 q4_k mxfp4
  COMPUTE f16 bf16
  TILES ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 4, .resident = 2")

include(${CMAKE_CURRENT_LIST_DIR}/standard_experts.cmake)
