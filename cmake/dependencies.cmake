# spdlog and doctest are used as headers alone: those that prepare.sh unpacked, the system's, or else a pinned download.
include(FetchContent)

execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/prepare.sh ${PROJECT_BINARY_DIR}/packages)

function(tw_header_library name header repository tag include_subdir)
  find_path(TW_${name}_INCLUDE_DIR ${header} HINTS ${PROJECT_BINARY_DIR}/packages/usr/include)
  set(include_dir ${TW_${name}_INCLUDE_DIR})
  if(NOT include_dir)
    message(STATUS "${name} is not installed: fetching ${tag}")
    # A SOURCE_SUBDIR that does not exist keeps the library's own build out of ours.
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    set(include_dir ${${name}_SOURCE_DIR}/${include_subdir})
  endif()
  add_library(tw_${name} INTERFACE)
  target_include_directories(tw_${name} SYSTEM INTERFACE ${include_dir})
endfunction()

tw_header_library(spdlog spdlog/logger.h https://github.com/gabime/spdlog.git v1.15.3 include)
# Distributions' spdlog targets would link shared libraries.
target_compile_definitions(tw_spdlog INTERFACE FMT_HEADER_ONLY)
if(TW_spdlog_INCLUDE_DIR AND NOT EXISTS ${TW_spdlog_INCLUDE_DIR}/spdlog/fmt/bundled)
  target_compile_definitions(tw_spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
endif()

if(TW_TESTS)
  tw_header_library(doctest doctest/doctest.h https://github.com/doctest/doctest.git v2.4.12 .)
endif()
