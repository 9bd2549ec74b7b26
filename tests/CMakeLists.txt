add_library(test_support STATIC support/array.cpp support/linear.cpp support/main.cpp support/numbers.cpp
                                support/quantized.cpp support/reference.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC tilewright tw_doctest Threads::Threads ${CMAKE_DL_LIBS})

function(tw_add_test_program name)
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_${name} plugin_cpu)
endfunction()

# Each suite runs in a process of its own.
function(tw_add_suites prefix program plugin)
  foreach(suite IN LISTS ARGN)
    add_test(NAME ${prefix}.${suite} COMMAND test_${program} --plugin=${plugin} --test-suite=${suite})
    set_tests_properties(${prefix}.${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
  endforeach()
endfunction()

tw_add_test_program(conformance checkpoints.cpp epilogues.cpp formats.cpp kernels.cpp launches.cpp products.cpp
                    refusals.cpp)
get_property(plugins GLOBAL PROPERTY TW_PLUGINS)
foreach(plugin IN LISTS plugins)
  tw_add_suites(${plugin} conformance ${plugin} checkpoints epilogues formats graphs kernels launches products refusals)
  list(APPEND plugin_files $<TARGET_FILE:plugin_${plugin}>)
endforeach()

tw_add_test_program(dispatcher header.c loader.cpp logging.cpp structs.cpp)
set_source_files_properties(dispatcher/header.c PROPERTIES COMPILE_OPTIONS "-Werror=padded;-pedantic-errors")
tw_add_suites(dispatcher dispatcher cpu loader logging structs)

tw_add_test_program(host floats.cpp heuristics.cpp layouts.cpp threads.cpp)
target_link_libraries(test_host PRIVATE tw_heuristics)
tw_add_suites(host host cpu floats heuristics layouts threads)

add_test(NAME exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/exports.sh
                              ${PROJECT_SOURCE_DIR}/include/tilewright/tilewright.h $<TARGET_FILE:tilewright> ${plugin_files})
add_test(NAME cli COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/cli.sh $<TARGET_FILE:tw>)
add_test(NAME demo COMMAND demo $<TARGET_FILE:tilewright>)
