# Reading the libraries' headers is much of what a compile costs, so targets share a few precompiled
# sets of them. clang-tidy runs without these, and so still finds a missing include.
option(TRACERD_PRECOMPILE "Precompile the libraries' headers" OFF)

if(TRACERD_PRECOMPILE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # ccache hashes the precompiled header, so that must hold neither a time nor the checkout's path.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env PWD=/proc/self/cwd)
  # CMake's own options name the header by an absolute path, in a form that ccache does not rewrite.
  set(CMAKE_CXX_COMPILE_OPTIONS_CREATE_PCH
      -Xclang -emit-pch -Xclang -include -Xclang cmake_pch.hxx -x c++-header)
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
elseif(TRACERD_PRECOMPILE)
  # g++ forgets the diagnostic pragmas of a precompiled header, and then warns of std::string's own code.
  add_compile_options(-Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread)
endif()

# tracerd_add_precompiled(SET [HEADERS header...] [LIBRARIES library...])
function(tracerd_add_precompiled set)
  if(NOT TRACERD_PRECOMPILE)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 set "" "" "HEADERS;LIBRARIES")
  set(empty ${PROJECT_BINARY_DIR}/generated/empty.cc)
  file(CONFIGURE OUTPUT ${empty} CONTENT "")
  add_library(precompiled_${set} OBJECT EXCLUDE_FROM_ALL ${empty})
  target_include_directories(precompiled_${set} PRIVATE
    $<$<CXX_COMPILER_ID:Clang>:${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/precompiled_${set}.dir>)
  target_link_libraries(precompiled_${set} PRIVATE
    tracerd_proto absl::flat_hash_map absl::statusor absl::strings fmt::fmt ${set_LIBRARIES})
  target_precompile_headers(precompiled_${set} PRIVATE
    <algorithm> <chrono> <filesystem> <functional> <map> <memory> <optional> <set> <span> <string>
    <thread> <vector> <absl/container/flat_hash_map.h> <absl/status/statusor.h> <fmt/format.h>
    ${set_HEADERS})
endfunction()

function(tracerd_use_precompiled target set)
  if(TRACERD_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM precompiled_${set})
  endif()
endfunction()
