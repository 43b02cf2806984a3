find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

tracerd_add_precompiled(test HEADERS <gmock/gmock.h> LIBRARIES GTest::gmock)

add_custom_target(unit_tests)
function(tracerd_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "LIBRARIES;SOURCES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} fmt::fmt GTest::gmock GTest::gtest_main)
  tracerd_use_precompiled(${name} test)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 PROPERTIES TIMEOUT 120)
  add_dependencies(unit_tests ${name})
endfunction()

# One program for each part, from the folders that mirror its rooms.
function(tracerd_add_tests_of part)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${part}/*_test.cc)
  tracerd_add_test(${part}_test SOURCES ${sources} LIBRARIES ${ARGN})
endfunction()

tracerd_add_tests_of(agent tracerd_agent_objects)
tracerd_add_tests_of(base tracerd_base)
tracerd_add_tests_of(trace tracerd_trace_explain)
tracerd_add_tests_of(probes tracerd_probes)
tracerd_add_tests_of(daemon tracerd_daemon_flight tracerd_agent_objects)
tracerd_add_tests_of(client tracerd_client_flags)

# The tests that have threads, with only the code that they run, as TSan needs a build of its own.
if(TRACERD_SANITIZE STREQUAL thread)
  set(tested
    agent/core/dictionary.cc agent/core/guest.cc agent/core/region.cc agent/core/ring_writer.cc
    base/file.cc base/json_scanner.cc base/text.cc daemon/capture/capture_writer.cc
    daemon/decode/ring_reader.cc trace/correlate/correlator.cc trace/correlate/indexed_block.cc
    trace/model/args.cc trace/model/args_json.cc trace/model/event.cc trace/model/metadata.cc
    trace/model/block_builder.cc trace/model/code_roles.cc trace/model/coverage.cc
    trace/model/probe_counters.cc
    trace/model/roles.cc trace/model/trace_builder.cc trace/store/args_column.cc
    trace/store/block_io.cc trace/store/columns.cc trace/store/read_ahead.cc trace/store/trace.cc
    trace/store/trace_writer.cc)
  list(TRANSFORM tested PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(threads_test EXCLUDE_FROM_ALL agent/core/dictionary_test.cc
    daemon/capture/capture_writer_test.cc daemon/decode/ring_test.cc
    trace/store/read_ahead_test.cc ${tested})
  target_link_libraries(threads_test PRIVATE
    $<TARGET_PROPERTY:tracerd_base,LINK_LIBRARIES> nlohmann_json::nlohmann_json PkgConfig::lz4
    PkgConfig::xxhash GTest::gmock GTest::gtest_main)
  tracerd_use_precompiled(threads_test test)
endif()

add_subdirectory(fuzz)

add_executable(c_api_job e2e/c_api_job.c)
target_link_libraries(c_api_job PRIVATE tracerd_agent Threads::Threads)

add_executable(attributes_job e2e/attributes_job.cc)
target_link_libraries(attributes_job PRIVATE tracerd_agent)

add_library(misreported_peer MODULE e2e/misreported_peer.c)
set_target_properties(misreported_peer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(stress_job stress/stress_job.cc)
target_link_libraries(stress_job PRIVATE tracerd_agent Threads::Threads)
add_executable(bad_agent stress/bad_agent.cc)
target_link_libraries(bad_agent PRIVATE tracerd_agent_objects)

add_executable(fleet_day bench/fleet_day.cc)
target_link_libraries(fleet_day PRIVATE tracerd_daemon_ship)

add_executable(spans bench/spans.cc)
target_link_libraries(spans PRIVATE tracerd_proto tracerd_agent Threads::Threads ${CMAKE_DL_LIBS})
# `./dev bench` and `./dev lint` install what these two need.
find_library(TRACERD_LTTNG lttng-ust)
if(TRACERD_LTTNG)
  add_library(lttng_span MODULE bench/lttng_span.c)
  target_include_directories(lttng_span PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(lttng_span PRIVATE -O2)
  target_link_libraries(lttng_span PRIVATE ${TRACERD_LTTNG} lttng-ust-common ${CMAKE_DL_LIBS})
endif()
find_path(TRACERD_VALGRIND_DIR valgrind/callgrind.h)
if(TRACERD_VALGRIND_DIR)
  add_library(callgrind_marks MODULE bench/callgrind_marks.c)
endif()
if(TARGET tracerd_torch AND NOT TRACERD_SANITIZE)
  add_library(empty_callback MODULE bench/empty_callback.cc)
  target_link_libraries(empty_callback PRIVATE tracerd_torch)
  add_library(torch_observer MODULE agent/torch/torch_observer.cc)
  target_link_libraries(torch_observer PRIVATE tracerd_torch)
  target_compile_options(torch_observer PRIVATE -fno-access-control)
  # A test compiles this for its own torch. It is listed so that clang-tidy knows its flags.
  add_library(torch_probe OBJECT EXCLUDE_FROM_ALL e2e/jobs/torch_probe.cc)
  target_link_libraries(torch_probe PRIVATE tracerd_torch)
endif()

if(TRACERD_CUDA_INCLUDE_DIRS)
  add_subdirectory(cuda_standin)
endif()
