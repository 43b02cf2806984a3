tracerd_add_precompiled(daemon HEADERS <proto/tracerd.pb.h> <spdlog/spdlog.h>
                        LIBRARIES tracerd_rpc spdlog::spdlog)

tracerd_add_room(daemon/runtime USES trace/model wire PRECOMPILED plain
                 LIBRARIES Boost::headers PkgConfig::systemd PkgConfig::toml)
target_link_libraries(tracerd_daemon_runtime PUBLIC spdlog::spdlog)
tracerd_add_room(daemon/decode USES probes trace/store PRECOMPILED plain)
tracerd_add_room(daemon/agents USES daemon/decode daemon/runtime PRECOMPILED plain)
tracerd_add_room(daemon/capture USES daemon/agents rpc trace/correlate PRECOMPILED daemon)
tracerd_add_room(daemon/flight USES daemon/capture trace/digest PRECOMPILED daemon)
tracerd_add_room(daemon/history USES daemon/flight ranking PRECOMPILED daemon
                 LIBRARIES SQLite::SQLite3)
tracerd_add_room(daemon/ship USES daemon/history PRECOMPILED daemon
                 LIBRARIES absl::time PkgConfig::curl PkgConfig::zstd)
tracerd_add_room(daemon/core USES daemon/ship PRECOMPILED daemon)
tracerd_add_room(daemon/api USES daemon/core PRECOMPILED daemon
                 LIBRARIES Boost::headers PkgConfig::prometheus ${GRPC_REFLECTION_LIBRARY})

tracerd_declare_room(tracerd PATHS daemon/main. daemon/serve. USES daemon/api)
add_executable(tracerd main.cc serve.cc)
target_link_libraries(tracerd PRIVATE tracerd_daemon_api tracerd_health CLI11::CLI11 PkgConfig::systemd)
tracerd_use_precompiled(tracerd daemon)
install(TARGETS tracerd DESTINATION bin)
