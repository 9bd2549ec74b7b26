# The rows that both Blackwell plugins have.
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/a8.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/block_types.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/fallbacks.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/../sm_80/experts.cmake)
