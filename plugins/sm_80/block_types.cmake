# The tuned rows of the block types that every plugin from sm_80 on has, but for sm_90. Wider codes leave room for fewer stages.
set(narrow_tiles
    ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 4, .resident = 2"
    ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 4, .resident = 2"
    ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")
set(wide_tiles
    ".tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2"
    ".tokens = 16, .bands = 1, .row_warps = 4, .k_warps = 2, .stages = 3, .resident = 2"
    ".tokens = 64, .bands = 2, .row_warps = 4, .resident = 2")
tw_block_kernels(portable FAMILY TUNED WEIGHTS ${tw_narrow_types} COMPUTE f16 bf16 TILES ${narrow_tiles})
tw_block_kernels(portable FAMILY TUNED WEIGHTS ${tw_wide_types} COMPUTE f16 bf16 TILES ${wide_tiles})
tw_block_kernels(portable FAMILY TUNED WEIGHTS int8 COMPUTE int8 TILES ${wide_tiles})
