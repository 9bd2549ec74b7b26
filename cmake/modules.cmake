# What the library and the plugins have in common as shared objects.

# Exports the symbols of a version script alone, and needs nothing but libc at run time.
function(tw_seal target script)
  set(script ${PROJECT_SOURCE_DIR}/cmake/${script})
  # A private C++ runtime would hide `new` and `throw` from a sanitizer, whose own symbols stay undefined.
  if(NOT TW_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined)
  endif()
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

function(tw_add_plugin name)
  add_library(tw_plugin_${name} MODULE ${ARGN})
  target_link_libraries(tw_plugin_${name} PRIVATE tw_common)
  set_target_properties(tw_plugin_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY
                                                  ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tilewright)
  tw_seal(tw_plugin_${name} plugin.map)
  set_property(GLOBAL APPEND PROPERTY TW_PLUGINS ${name})
endfunction()

# A source file that defines tw::kBuildId, by which the dispatcher knows its own plugins.
function(tw_generate_build_id output)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include/*
       ${PROJECT_SOURCE_DIR}/plugins/* ${PROJECT_SOURCE_DIR}/src/*.h ${PROJECT_SOURCE_DIR}/src/*.cpp)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  set(script ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DSOURCES=${sources}" -DOUTPUT=${output} -DVERSION=${PROJECT_VERSION}
            -DCOMPILER=${CMAKE_CXX_COMPILER_ID}${CMAKE_CXX_COMPILER_VERSION} -P ${script}
    DEPENDS ${sources} ${script}
    VERBATIM)
endfunction()

# The target `local`: the programs, and only those plugins that this machine can use.
function(tw_add_local_target)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE gpus ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${gpus}")
  add_custom_target(local)
  add_dependencies(local tw demo tw_plugin_cpu)
  foreach(capability IN LISTS capabilities)
    string(REPLACE "." "" capability ${capability})
    # Blackwell's minor versions share a plugin, and sm_80 stands in for any other architecture that has none.
    string(REGEX REPLACE "^(1[02]).$" "\\10" capability ${capability})
    if(NOT TARGET tw_plugin_sm_${capability} AND capability GREATER 80)
      set(capability 80)
    endif()
    if(TARGET tw_plugin_sm_${capability})
      add_dependencies(local tw_plugin_sm_${capability})
    endif()
  endforeach()
endfunction()
