add_library(tracerd_trace STATIC
  analysis/flops.cc
  analysis/grouping.cc
  analysis/memory.cc
  analysis/step_ranges.cc
  analysis/nesting.cc
  analysis/summary.cc
  analysis/thread_events.cc
  analysis/tree.cc
  base/amounts.cc
  base/compressor.cc
  base/decompressor.cc
  base/demangle.cc
  base/file.cc
  base/output_file.cc
  base/text.cc
  base/tls_files.cc
  correlate/correlator.cc
  correlate/indexed_block.cc
  correlate/resolve.cc
  formats/chakra_export.cc
  formats/event_sorter.cc
  formats/export.cc
  formats/json_members.cc
  formats/json_scanner.cc
  formats/json_splitter.cc
  formats/kineto_args.cc
  formats/kineto_assembler.cc
  formats/kineto_event.cc
  formats/kineto_export.cc
  formats/kineto_import.cc
  formats/kineto_origins.cc
  formats/open_trace.cc
  formats/perfetto_export.cc
  formats/placement.cc
  formats/profile_export.cc
  formats/redactor.cc
  formats/selection.cc
  formats/span_pairer.cc
  formats/stack_profile.cc
  formats/timeline.cc
  formats/trace_copier.cc
  formats/track_writer.cc
  model/args.cc
  model/block_builder.cc
  model/event.cc
  model/metadata.cc
  model/origin_text.cc
  model/source_names.cc
  model/thread_timeline.cc
  model/trace_builder.cc
  query/collectives.cc
  query/database.cc
  query/row_writer.cc
  query/tables.cc
  store/block_io.cc
  store/columns.cc
  store/trace.cc
  store/trace_writer.cc)
target_include_directories(tracerd_trace SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(tracerd_trace
  PUBLIC tracerd_abi absl::flat_hash_map absl::statusor absl::strings fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::isal PkgConfig::lz4 PkgConfig::xxhash
          PkgConfig::zstd SQLite::SQLite3)

# A file can claim any times and sizes. Totals past 292 years or 8 EiB wrap, rather than be undefined.
set_source_files_properties(analysis/memory.cc analysis/summary.cc
  PROPERTIES COMPILE_OPTIONS -fwrapv SKIP_PRECOMPILE_HEADERS ON)

# base/demangle.cc needs a function that only the static C++ runtime has. Linking all of that would
# give the programs a second copy of exception handling, so this takes the one object.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libsupc++.a
                OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${CMAKE_AR} xo ${runtime} cp-demangle.o
                WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
target_sources(tracerd_trace PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cp-demangle.o)

add_subdirectory(explain)
add_subdirectory(diff)
