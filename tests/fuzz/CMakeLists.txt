# The sources are in every build, for clang-tidy. Only clang's presets link them to libFuzzer.
add_library(fuzz_support STATIC EXCLUDE_FROM_ALL daemon_rig.cc fuzz_target.cc trace_checks.cc)
target_link_libraries(fuzz_support
  PUBLIC tracerd_daemon_agents tracerd_trace_import PkgConfig::zstd
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(fuzz_support PUBLIC TRACERD_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
tracerd_use_precompiled(fuzz_support plain)

add_custom_target(fuzzers)
foreach(parser dump handshake import ring sampler store)
  add_executable(${parser}_fuzzer EXCLUDE_FROM_ALL ${parser}_fuzzer.cc)
  target_link_libraries(${parser}_fuzzer PRIVATE fuzz_support)
  target_link_options(${parser}_fuzzer PRIVATE -fsanitize=fuzzer)
  tracerd_use_precompiled(${parser}_fuzzer plain)
  add_dependencies(fuzzers ${parser}_fuzzer)
endforeach()
target_link_libraries(handshake_fuzzer PRIVATE tracerd_agent_objects)
target_link_libraries(ring_fuzzer PRIVATE tracerd_agent_objects)
target_link_libraries(dump_fuzzer PRIVATE tracerd_trace_explain)
