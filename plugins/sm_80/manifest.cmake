# The GEMM kernels that this plugin builds. cmake/manifests.cmake explains the rows.
include(${CMAKE_CURRENT_LIST_DIR}/large_sms.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/a8.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/block_types.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/fallbacks.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/experts.cmake)
