# Each target is a libFuzzer program in a build that is instrumented for it, and else a test on seeded random inputs.
add_library(fuzz_support OBJECT entry.cpp memory.cpp scene.cpp sources.cpp block_sources.cpp products.cpp experts.cpp
                                steps.cpp caches.cpp)
target_include_directories(fuzz_support PUBLIC ..)
target_link_libraries(fuzz_support PUBLIC tilewright)
if(TW_SANITIZE MATCHES fuzzer)
  target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
  # Its loops over elements would take most of the time, and tell the fuzzer nothing.
  set_source_files_properties(memory.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
else()
  target_sources(fuzz_support PRIVATE seeded.cpp)
endif()

foreach(target operations weights csr)
  add_executable(fuzz_${target} ${target}.cpp)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_support)
  add_dependencies(fuzz_${target} tw_plugin_cpu)
  if(NOT TW_SANITIZE MATCHES fuzzer)
    add_test(NAME fuzz.${target} COMMAND fuzz_${target})
    set_tests_properties(fuzz.${target} PROPERTIES TIMEOUT 900)
  endif()
endforeach()
