add_library(tracerd_client STATIC
  tracectl/capture_session.cc
  tracectl/daemon_client.cc
  tracectl/daemon_commands.cc
  tracectl/daemon_text.cc
  tracectl/diff_output.cc
  tracectl/doctor.cc
  tracectl/download.cc
  tracectl/explain_commands.cc
  tracectl/explain_json.cc
  tracectl/explain_text.cc
  tracectl/json_output.cc
  tracectl/live_commands.cc
  tracectl/options.cc
  tracectl/private_daemon.cc
  tracectl/query_output.cc
  tracectl/run.cc
  tracectl/serve_block.cc
  tracectl/signal_relay.cc
  tracectl/subprocess.cc
  tracectl/summary_text.cc
  tracectl/terminal.cc
  tracectl/torch_adapter.cc
  tracectl/trace_commands.cc
  tracectl/trace_text.cc
  tracectl/tree_output.cc
  tracectl/viewer_server.cc)
target_link_libraries(tracerd_client
  PUBLIC tracerd_diff tracerd_explain tracerd_rpc tracerd_trace
  PRIVATE absl::cord nlohmann_json::nlohmann_json PkgConfig::httplib)
add_subdirectory(report)

add_executable(tracectl tracectl/main.cc)
target_link_libraries(tracectl PRIVATE tracerd_client CLI11::CLI11)
install(TARGETS tracectl DESTINATION bin)
