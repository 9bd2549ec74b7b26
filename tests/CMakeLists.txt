add_library(test_support STATIC support/array.cpp support/linear.cpp support/main.cpp support/numbers.cpp
                                support/quantized.cpp support/reference.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC tilewright tw_doctest Threads::Threads)

function(tw_add_test_program name)
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_${name} plugin_cpu)
endfunction()

# One suite for every plugin. Each part runs in a process of its own.
tw_add_test_program(conformance checkpoints.cpp epilogues.cpp formats.cpp kernels.cpp launches.cpp products.cpp
                    refusals.cpp)
get_property(plugins GLOBAL PROPERTY TW_PLUGINS)
foreach(plugin IN LISTS plugins)
  foreach(suite checkpoints epilogues formats graphs kernels launches products refusals)
    add_test(NAME ${plugin}.${suite} COMMAND test_conformance --plugin=${plugin} --test-suite=${suite})
    set_tests_properties(${plugin}.${suite} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
