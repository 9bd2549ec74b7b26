file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC tilewright tw_doctest Threads::Threads ${CMAKE_DL_LIBS})

function(tw_add_test_program name)
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_dependencies(test_${name} tw_plugin_cpu)
endfunction()

# Each suite runs in a process of its own.
function(tw_add_suites prefix program plugin_and_options)
  foreach(suite IN LISTS ARGN)
    add_test(NAME ${prefix}.${suite} COMMAND test_${program} --plugin=${plugin_and_options} --test-suite=${suite})
    set_tests_properties(${prefix}.${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
  endforeach()
endfunction()

file(GLOB conformance_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/conformance conformance/*.cpp)
tw_add_test_program(conformance ${conformance_sources})
set(other_suites activations alone attention attention_batches attention_variants caches causal_conv checkpoints copies
                 delta_rule early_fetches endurance formats gather glue gradients grouped helpers large linear_backward
                 linear_norm moe norms quantizer refusals rotary_write route router sample single_token stacks)
set(family_suites a8 batches dense epilogues graphs int4 kernels launches mixed ortho products properties
                  q2_k q3_k q4_k q5_k q6_k int5 int8 iq4_nl iq4_xs nf4 mxfp4 nvfp4 fp8)
get_property(plugins GLOBAL PROPERTY TW_PLUGINS)
foreach(plugin IN LISTS plugins)
  tw_add_suites(${plugin} conformance ${plugin} ${other_suites} ${family_suites})
  if(NOT plugin STREQUAL cpu)
    tw_add_suites(${plugin} conformance ${plugin} neighbours)
    set_tests_properties(${plugin}.endurance PROPERTIES RUN_SERIAL ON)
    foreach(family wmma standard)
      tw_add_suites(${plugin}.${family} conformance "${plugin};--family=${family}" ${family_suites})
    endforeach()
    tw_add_suites(${plugin}.standard conformance "${plugin};--family=standard" grouped moe)
  endif()
  list(APPEND plugin_files $<TARGET_FILE:tw_plugin_${plugin}>)
endforeach()

tw_add_test_program(dispatcher allocations.cpp empty.cpp growth.cpp header.c idle_experts.cpp limits.cpp loader.cpp
                    logging.cpp structs.cpp)
target_compile_definitions(test_dispatcher PRIVATE TW_HEADER="${PROJECT_SOURCE_DIR}/include/tilewright/tilewright.h")
if(TW_SANITIZE)
  set_source_files_properties(dispatcher/allocations.cpp PROPERTIES COMPILE_DEFINITIONS TW_SANITIZE)
endif()
set_source_files_properties(dispatcher/header.c PROPERTIES COMPILE_OPTIONS "-Werror=padded;-pedantic-errors")
tw_add_suites(dispatcher dispatcher cpu empty growth idle_experts limits loader logging structs)

# A stand-in for the driver, with which plugins are chosen for GPUs that this machine lacks.
add_library(mock_driver SHARED dispatcher/mock_driver.cpp)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY mock)
add_test(NAME broken_driver COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/broken_driver.sh $<TARGET_FILE_DIR:mock_driver>
                                    ${PROJECT_BINARY_DIR})

if(TW_HAS_CUDA)
  add_test(NAME dispatch COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/dispatch.sh $<TARGET_FILE_DIR:mock_driver>
                                 ${PROJECT_BINARY_DIR} ${CUDAToolkit_VERSION_MAJOR} ${CUDAToolkit_VERSION_MINOR}
                                 ${TW_ARCHITECTURES})

  tw_add_test_program(driver old_drivers.cpp)
  # It defines the CUDA runtime's functions itself, so the linker takes none from the real one.
  target_link_libraries(test_driver PRIVATE tw_gpu)
  find_file(TW_CUDA_TYPEDEFS cudaTypedefs.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  target_compile_definitions(test_driver PRIVATE TW_CUDA_TYPEDEFS="${TW_CUDA_TYPEDEFS}")
  foreach(cuda 12000 12040 12050)
    tw_add_suites(cuda_${cuda} driver cpu old_drivers)
    set_tests_properties(cuda_${cuda}.old_drivers PROPERTIES ENVIRONMENT MOCK_CUDA=${cuda})
  endforeach()

  add_library(mock_profiler MODULE dispatcher/mock_profiler.cpp)
  set_target_properties(mock_profiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY mock)
  target_include_directories(mock_profiler SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_test(NAME nvtx COMMAND layer)
  set_tests_properties(nvtx PROPERTIES ENVIRONMENT NVTX_INJECTION64_PATH=$<TARGET_FILE:mock_profiler>
                                       PASS_REGULAR_EXPRESSION "<tw_linear>")

  if(TARGET CUDA::cupti)
    add_library(timeline MODULE timing/timeline.cpp)
    target_link_libraries(timeline PRIVATE CUDA::cupti)
    set_target_properties(timeline PROPERTIES LIBRARY_OUTPUT_DIRECTORY .)
  endif()

  if(90 IN_LIST TW_ARCHITECTURES)
    tw_add_test_program(timing host_time.cu)
    target_link_libraries(test_timing PRIVATE tw_sm_90)
    tw_add_suites(sm_90 timing sm_90 host_time)
    set_tests_properties(sm_90.host_time PROPERTIES RUN_SERIAL ON)

    tw_add_test_program(copy atoms.cu)
    target_link_libraries(test_copy PRIVATE tw_sm_90 doc_samples)
    tw_add_suites(sm_90 copy sm_90 atoms)
  endif()
endif()

tw_add_test_program(host attention_work.cpp divisor.cpp epilogue_features.cpp floats.cpp grouped_tiles.cpp heuristics.cpp layouts.cpp threads.cpp
                    tile_tables.cpp workspace.cpp)
target_link_libraries(test_host PRIVATE tw_heuristics)
tw_add_suites(host host cpu attention_work divisor epilogue_features floats grouped_tiles heuristics layouts threads tile_tables workspace)

add_library(cost_probe MODULE timing/cost_probe.cpp)
target_include_directories(cost_probe PRIVATE .)
target_link_libraries(cost_probe PRIVATE tw_heuristics)
set_target_properties(cost_probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY .)

add_subdirectory(abi)
add_subdirectory(docs)
add_subdirectory(fuzz)

add_test(NAME exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/exports.sh
                              ${PROJECT_SOURCE_DIR}/include/tilewright/tilewright.h $<TARGET_FILE:tilewright> ${plugin_files})
add_test(NAME cli COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/cli.sh $<TARGET_FILE:tw>)
add_library(mock_fault MODULE dispatcher/mock_fault.cpp)
target_include_directories(mock_fault PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mock_fault PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mock_fault PROPERTIES LIBRARY_OUTPUT_DIRECTORY mock)
add_test(NAME check.cpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/check.sh $<TARGET_FILE:tw> $<TARGET_FILE:mock_fault>
                                int4 ${tw_block_types})
add_test(NAME check.gpu COMMAND tw check)
set_tests_properties(check.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "no GPU is in use")
add_test(NAME demo COMMAND demo $<TARGET_FILE:tilewright>)
add_test(NAME batching COMMAND batching)
add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/install.sh ${PROJECT_BINARY_DIR})
add_test(NAME subproject COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/subproject.sh ${PROJECT_BINARY_DIR})
add_test(NAME rust COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/rust.sh $<TARGET_FILE_DIR:tilewright>)
add_test(NAME python.cpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/python.sh ${PROJECT_BINARY_DIR} -m "not gpu")
add_test(NAME python.gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/python.sh ${PROJECT_BINARY_DIR} -m gpu)
set_tests_properties(install subproject rust python.cpu python.gpu PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200)
set_tests_properties(python.gpu PROPERTIES RUN_SERIAL ON)
set_tests_properties(python.cpu PROPERTIES COST 200) # The longest starts first.
