add_library(tracerd_trace STATIC
  analysis/summary.cc
  base/file.cc
  base/output_file.cc
  base/text.cc
  correlate/correlator.cc
  correlate/indexed_block.cc
  formats/export.cc
  formats/json_splitter.cc
  formats/kineto_assembler.cc
  formats/kineto_event.cc
  formats/kineto_export.cc
  formats/kineto_import.cc
  formats/open_trace.cc
  model/block_builder.cc
  model/event.cc
  model/metadata.cc
  model/source_names.cc
  model/thread_timeline.cc
  model/trace_builder.cc
  store/block_io.cc
  store/columns.cc
  store/trace.cc
  store/trace_writer.cc)
target_link_libraries(tracerd_trace
  PUBLIC tracerd_abi absl::flat_hash_map absl::statusor absl::strings fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson PkgConfig::xxhash PkgConfig::zstd
          ZLIB::ZLIB)
