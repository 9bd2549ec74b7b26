add_executable(demo demo.c)
target_include_directories(demo PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(demo PRIVATE _XOPEN_SOURCE=700)
target_link_libraries(demo PRIVATE ${CMAKE_DL_LIBS} m)

# Its own project builds it against an installed tree. This target gives it the warnings and the linter.
add_executable(layer find_package/layer.cpp)
target_link_libraries(layer PRIVATE tilewright::tilewright)

add_executable(batching batching/main.cpp)
target_include_directories(batching PRIVATE .)
target_link_libraries(batching PRIVATE tilewright::tilewright)
