# Ada's SMs have the registers and the shared memory of sm_86's, and run its machine code. Only the types that have FP8
# values gain from Ada's own instructions.
tw_borrow(sm_86 FILES manifest EXCEPT fp8 nvfp4)

tw_block_kernels(portable FAMILY TUNED WEIGHTS fp8 COMPUTE fp8 TILES ${wide_tiles})
