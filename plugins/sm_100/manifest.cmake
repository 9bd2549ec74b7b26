# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/large_sms.cmake)

# sm_120 assembles these for this plugin too, which is far quicker than compiling them again.
tw_borrow(sm_120 FILES common)
