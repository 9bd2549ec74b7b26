# Reads a GPU plugin's two files, and writes the C++ that follows from them into the build folder.
#
# plugins/sm_NN/architecture.cmake calls this once:
#
#   tw_architecture(CODE <as in sm_90a> [WITH_PTX] SERVES_UP_TO <compute capability> SHARED_KB <of a block>
#                   [FEATURES <enumerators of tw::Feature>...]
#                   [INSTRUCTIONS_OF <an older architecture, to whose PTX its code is limited>]
#                   [LENDS_TO <a plugin that borrows its kernels, but needs machine code of its own>]
#                   [OPERATIONS_OF <another plugin, whose kernels other than the GEMM's would be the same>])
#
# plugins/sm_NN/manifest.cmake lists the GEMM kernels to build. Each call adds one for every type and tile:
#
#   tw_kernels(hopper TYPES <weight type>:<compute type>... TILES <fields of WgmmaTile>...)
#   tw_kernels(portable FAMILY <as in TW_FAMILY_*> TYPES ... TILES <fields of Tile>...)
#   tw_block_kernels(<as tw_kernels, but WEIGHTS <weight types> COMPUTE <compute types> in place of TYPES>)
#
# grouped_hopper and grouped_portable, in place of hopper and portable, are the experts' kernels.
#
#   tw_borrow(<another plugin whose machine code runs here too> FILES <of its rows, without .cmake>...
#             [EXCEPT <weight types to compile anew>...])
#
# Types are enumerators in snake case: q4_k:bf16 stands for WeightType::kQ4K and ComputeType::kBf16.

macro(tw_architecture)
  cmake_parse_arguments(architecture WITH_PTX "CODE;SERVES_UP_TO;SHARED_KB;INSTRUCTIONS_OF;LENDS_TO;OPERATIONS_OF"
                        FEATURES ${ARGN})
  if(NOT architecture_INSTRUCTIONS_OF)
    set(architecture_INSTRUCTIONS_OF ${architecture_CODE})
  endif()
endmacro()

function(tw_enumerator name result)
  set(enumerator k)
  string(REPLACE "_" ";" words ${name})
  foreach(word IN LISTS words)
    string(SUBSTRING ${word} 0 1 first)
    string(SUBSTRING ${word} 1 -1 rest)
    string(TOUPPER ${first} first)
    string(APPEND enumerator ${first}${rest})
  endforeach()
  set(${result} ${enumerator} PARENT_SCOPE)
endfunction()

# Only if it changes, so that nothing is rebuilt in vain.
function(tw_write name content)
  file(CONFIGURE OUTPUT ${folder}/${name} CONTENT "// Written by cmake/manifests.cmake.\n${content}" @ONLY)
endfunction()

# The types of block_types.h, by the room that their codes take.
set(tw_narrow_types q2_k q3_k q4_k iq4_nl iq4_xs nf4 mxfp4 nvfp4)
set(tw_wide_types int5 q5_k q6_k int8 fp8)
set(tw_block_types ${tw_narrow_types} ${tw_wide_types})

set(tw_kernel_kinds hopper portable grouped_hopper grouped_portable)
set(tw_hopper_tile WgmmaTile)
set(tw_portable_tile Tile)

# nvcc takes as long to read the headers as to compile a kernel, so a source file holds several. It holds no more, so
# that a large machine can compile them side by side.
set(tw_kernels_a_file 6)

macro(tw_end_source)
  if(body)
    tw_write(${source} "${includes}\n// NOLINTBEGIN\nnamespace tw::${plugin} {\n${body}}\n// NOLINTEND\n")
    list(APPEND manifest_sources ${folder}/${source})
  endif()
  set(includes "#include \"${header}\"\n")
  set(body "")
  set(count 0)
endmacro()

# A tile's kernels stay in one file, where they are compressed together and take less room than they would apart.
function(tw_kernels kernel)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" FAMILY "TYPES;TILES")
  string(REGEX MATCH "^(grouped_)?(.+)$" matched ${kernel})
  set(grouped "${CMAKE_MATCH_1}")
  set(tile_type gpu::${tw_${CMAKE_MATCH_2}_tile})
  set(header cuda/gemm/${CMAKE_MATCH_2}/${grouped}kernel.cuh)
  set(body "")
  tw_end_source()
  foreach(tile IN LISTS _TILES)
    string(REGEX REPLACE "[. ={}]|true" "" tile_name "${tile}")
    string(REPLACE "," "_" tile_name "${tile_name}")
    if(_FAMILY)
      string(TOLOWER ${_FAMILY}_${tile_name} tile_name)
      string(PREPEND tile ".family = TW_FAMILY_${_FAMILY}, ")
    endif()
    if(kernel STREQUAL grouped_portable)
      string(APPEND tile ", .grouped = true")
    endif()
    foreach(types IN LISTS _TYPES)
      string(REGEX MATCH "^(.+):(.+)$" matched ${types})
      set(weight ${CMAKE_MATCH_1})
      set(name ${grouped}${weight}_${CMAKE_MATCH_2}_${tile_name})
      tw_enumerator(${CMAKE_MATCH_2} compute_type)
      tw_enumerator(${weight} weight_type)
      set(row "{.weight = WeightType::${weight_type}, .compute = ComputeType::${compute_type}, ${tile}}")
      string(APPEND ${kernel}_tiles "    ${tile_type}${row},\n")
      string(REGEX REPLACE "^dense_.*" dense weight ${weight})
      if(TW_WEIGHT_TYPES AND NOT weight IN_LIST TW_WEIGHT_TYPES)
        continue()
      endif()
      set(owner ${plugin})
      if(lender AND NOT weight IN_LIST borrow_EXCEPT)
        set(owner ${lender})
      endif()
      string(APPEND declarations "namespace ${owner} { const void* kernel_${name}(); }\n")
      string(APPEND ${kernel}_entries "    {${row}, ${owner}::kernel_${name}()},\n")
      if(NOT owner STREQUAL plugin)
        continue()
      endif()
      set(decoder ${weight})
      if(weight IN_LIST tw_block_types)
        set(decoder block)
      endif()
      if(NOT decoder STREQUAL dense AND NOT includes MATCHES "/${decoder}\\.")
        string(APPEND includes "#include \"cuda/weight_types/${decoder}.cuh\"\n")
      endif()
      string(APPEND body "struct ${name} {\n  static constexpr ${tile_type} kTile${row};\n};\n"
             "const void* kernel_${name}() { return gpu::${kernel}_kernel_of<${name}>(); }\n")
      set(source ${name}.cu)
      math(EXPR count "${count} + 1")
    endforeach()
    if(count GREATER_EQUAL tw_kernels_a_file)
      tw_end_source()
    endif()
  endforeach()
  tw_end_source()
  return(PROPAGATE ${kernel}_tiles ${kernel}_entries declarations manifest_sources)
endfunction()

function(tw_block_kernels kernel)
  cmake_parse_arguments(PARSE_ARGV 1 block "" FAMILY "WEIGHTS;COMPUTE;TILES")
  set(types "")
  foreach(weight IN LISTS block_WEIGHTS)
    list(TRANSFORM block_COMPUTE PREPEND ${weight}: OUTPUT_VARIABLE pairs)
    list(APPEND types ${pairs})
  endforeach()
  if(block_FAMILY)
    list(APPEND types FAMILY ${block_FAMILY})
  endif()
  tw_kernels(${kernel} TYPES ${types} TILES ${block_TILES})
  return(PROPAGATE ${kernel}_tiles ${kernel}_entries declarations manifest_sources)
endfunction()

# The borrowed rows may borrow in turn, and keep the exceptions.
function(tw_borrow lender)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "FILES;EXCEPT")
  list(APPEND borrow_EXCEPT ${_EXCEPT})
  list(APPEND manifest_lenders ${lender})
  foreach(file IN LISTS _FILES)
    include(${lender}/${file}.cmake)
  endforeach()
  list(TRANSFORM tw_kernel_kinds APPEND _tiles OUTPUT_VARIABLE tiles)
  list(TRANSFORM tw_kernel_kinds APPEND _entries OUTPUT_VARIABLE entries)
  return(PROPAGATE ${tiles} ${entries} declarations manifest_sources manifest_lenders narrow_tiles wide_tiles)
endfunction()

# Writes sm_NN/architecture.h, and sm_NN/tiles.h for the host's tests. Sets `manifest_sources` to the kernels and their
# list, `manifest_lenders` to the plugins whose kernels it borrows, `machines` to the architectures for which its own are
# assembled, and `architecture_*` to tw_architecture's arguments.
function(tw_read_manifest capability)
  set(plugin sm_${capability})
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/manifests/${plugin})
  set(manifest_sources ${folder}/manifest.cpp)
  include(${plugin}/architecture.cmake)
  include(${plugin}/manifest.cmake)

  set(machines ${architecture_CODE})
  string(REPLACE sm_ "" borrower "${architecture_LENDS_TO}")
  if(borrower AND borrower IN_LIST TW_ARCHITECTURES)
    list(APPEND machines ${borrower})
  endif()
  set(served ${capability} ${architecture_SERVES_UP_TO})
  # The same PTX, assembled for the GPU at hand. That of sm_90a fits no other.
  if(TW_TEST_ON GREATER_EQUAL architecture_INSTRUCTIONS_OF AND NOT architecture_CODE MATCHES "a$")
    list(APPEND machines ${TW_TEST_ON})
    list(APPEND served ${TW_TEST_ON})
  endif()
  list(REMOVE_DUPLICATES machines)
  list(SORT served COMPARE NATURAL)
  list(GET served 0 oldest)
  list(GET served -1 newest)
  list(TRANSFORM architecture_FEATURES PREPEND Feature:: OUTPUT_VARIABLE features)
  list(JOIN features ", " features)
  tw_write(architecture.h "#pragma once\n#include \"common/util/features.h\"\n
namespace tw::${plugin} {
inline constexpr Architecture kArchitecture{\"${plugin}\", ${oldest}, ${newest}, ${architecture_SHARED_KB} << 10,
                                            feature_bits({${features}})};
}\n")

  foreach(kernel IN LISTS tw_kernel_kinds)
    string(REPLACE grouped_ "" gemm ${kernel})
    set(tile_type gpu::${tw_${gemm}_tile})
    string(APPEND tile_headers "#include \"cuda/gemm/${gemm}/tile.h\"\n")
    string(APPEND tile_lists "inline std::vector<${tile_type}> ${kernel}_tiles() {\n  return {\n${${kernel}_tiles}  };\n}\n")
    string(APPEND gemm_headers "#include \"cuda/gemm/${gemm}/gemm.h\"\n")
    string(APPEND manifests "std::span<const gpu::ManifestEntry<${tile_type}>> gpu::${kernel}_manifest() {
  static const std::vector<ManifestEntry<${tile_type}>> entries{\n${${kernel}_entries}  };\n  return entries;\n}\n")
  endforeach()
  tw_write(tiles.h "#pragma once\n#include <vector>\n${tile_headers}\nnamespace tw::${plugin} {\n${tile_lists}}\n")
  tw_write(manifest.cpp "${gemm_headers}\nnamespace tw {\n${declarations}${manifests}}\n")
  return(PROPAGATE manifest_sources manifest_lenders machines architecture_INSTRUCTIONS_OF architecture_WITH_PTX
         architecture_FEATURES architecture_OPERATIONS_OF)
endfunction()
