add_executable(demo demo.c)
target_include_directories(demo PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(demo PRIVATE _XOPEN_SOURCE=700)
target_link_libraries(demo PRIVATE ${CMAKE_DL_LIBS} m)
