file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp ops/*.cpp quantizer/*.cpp weight/*.cpp)
add_library(tilewright SHARED ${sources})
add_library(tilewright::tilewright ALIAS tilewright)
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> PRIVATE .)
# Imports are exact, so the compiler may not fuse a product and a sum that a format's producer rounds apart.
target_compile_options(tilewright PRIVATE -ffp-contract=off)
if(TW_HAS_CUDA)
  # NVTX is only headers.
  target_include_directories(tilewright SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(core/trace.cpp PROPERTIES COMPILE_DEFINITIONS TW_HAS_CUDA)
endif()
target_link_libraries(tilewright PRIVATE tw_common tw_spdlog ${CMAKE_DL_LIBS})
tw_seal(tilewright library.map)
