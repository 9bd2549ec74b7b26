# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
include(${CMAKE_CURRENT_LIST_DIR}/small_sms.cmake)

# These tiles fit in its shared memory too, and its SMs run sm_80's machine code.
tw_borrow(sm_80 FILES a8 block_types fallbacks experts)
