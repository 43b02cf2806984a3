tracerd_add_room(trace/model USES base PRECOMPILED plain LIBRARIES nlohmann_json::nlohmann_json)
tracerd_add_room(trace/store USES trace/model PRECOMPILED plain
                 LIBRARIES PkgConfig::lz4 PkgConfig::xxhash PkgConfig::zstd)
tracerd_add_room(trace/correlate USES trace/store PRECOMPILED plain)
tracerd_add_room(trace/analysis USES trace/correlate PRECOMPILED plain)
tracerd_add_room(trace/job USES trace/analysis PRECOMPILED plain)
tracerd_add_room(trace/query USES trace/job PRECOMPILED plain LIBRARIES SQLite::SQLite3)
tracerd_add_room(trace/edit USES trace/analysis PRECOMPILED plain)
tracerd_add_room(trace/import USES trace/analysis PRECOMPILED plain LIBRARIES PkgConfig::xxhash SQLite::SQLite3)
tracerd_add_room(trace/export USES trace/edit trace/query PRECOMPILED plain LIBRARIES PkgConfig::xxhash)
tracerd_add_room(trace/explain USES trace/job PRECOMPILED plain)
tracerd_add_room(trace/digest USES trace/explain PRECOMPILED plain)
tracerd_add_room(trace/diff USES trace/explain PRECOMPILED plain)

target_include_directories(tracerd_trace_export SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

# A file can claim any times and sizes. Totals past 292 years or 8 EiB wrap, rather than be undefined.
set_source_files_properties(analysis/memory.cc analysis/summary.cc
  PROPERTIES COMPILE_OPTIONS -fwrapv SKIP_PRECOMPILE_HEADERS ON)
