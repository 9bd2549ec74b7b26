# The C or C++ sample of each page becomes PAGE.inc, for a test to include.
add_library(doc_samples INTERFACE)
target_include_directories(doc_samples SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages)
  file(READ ${page} text)
  if(text MATCHES "```c(pp)?\n([^`]*)```")
    cmake_path(GET page STEM name)
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "${CMAKE_MATCH_2}" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  endif()
endforeach()

add_executable(test_docs samples.c ../abi/frame.c)
target_include_directories(test_docs PRIVATE ..)
target_link_libraries(test_docs PRIVATE tilewright doc_samples m)
set_target_properties(test_docs PROPERTIES LINKER_LANGUAGE CXX) # For the sanitizers' C++ runtime.
add_dependencies(test_docs tw_plugin_cpu)
add_test(NAME docs COMMAND test_docs)
