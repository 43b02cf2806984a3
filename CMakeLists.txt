cmake_minimum_required(VERSION 3.25)
project(tracerd VERSION 0.1.0 LANGUAGES C CXX)

option(TRACERD_REQUIRE_ALL "Fail, rather than leave parts out, without CUDA's headers or torch" OFF)
option(TRACERD_BUILD_TESTS "Build the tests and benchmarks" ON)
option(TRACERD_WERROR "Treat warnings as errors" OFF)
set(TRACERD_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
set(TRACERD_PYTHON "" CACHE FILEPATH "A Python with torch, for lint and the benchmark")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TRACERD_WERROR}>:-Werror>)
if(TRACERD_SANITIZE)
  add_compile_options(-fsanitize=${TRACERD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TRACERD_SANITIZE})
endif()

# The build tree is laid out as an installation is, since the programs find each other by path.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/dependencies.cmake)
include(cmake/precompile.cmake)
include(cmake/rooms.cmake)

add_subdirectory(proto)
add_subdirectory(agent)
add_subdirectory(base)
add_subdirectory(trace)
add_subdirectory(probes)
tracerd_add_room(ranking USES base rpc)
add_subdirectory(daemon)
add_subdirectory(client)
tracerd_write_rooms()
# A bundle keeps the libraries that the programs need here. RPATH, unlike RUNPATH, also serves those.
# BUILD_RPATH would end it with an empty entry, which means the current directory.
foreach(program tracerd tracectl)
  set_target_properties(${program} PROPERTIES
    INSTALL_RPATH $ORIGIN/../lib/tracerd/bundled BUILD_WITH_INSTALL_RPATH ON)
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
endforeach()
add_custom_target(products DEPENDS tracerd tracectl tracerd_agent tracerd_staged_files)
include(cmake/install.cmake)
if(TRACERD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
