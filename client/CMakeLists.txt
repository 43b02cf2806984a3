add_library(tracerd_client STATIC
  tracectl/capture_commands.cc
  tracectl/capture_session.cc
  tracectl/clock_offsets.cc
  tracectl/daemon_client.cc
  tracectl/daemon_commands.cc
  tracectl/daemon_text.cc
  tracectl/diff_output.cc
  tracectl/doctor.cc
  tracectl/download.cc
  tracectl/explain_commands.cc
  tracectl/explain_json.cc
  tracectl/explain_text.cc
  tracectl/fleet.cc
  tracectl/host_list.cc
  tracectl/host_memo.cc
  tracectl/json_output.cc
  tracectl/live_commands.cc
  tracectl/options.cc
  tracectl/private_daemon.cc
  tracectl/query_output.cc
  tracectl/run.cc
  tracectl/same_steps.cc
  tracectl/serve_block.cc
  tracectl/signal_relay.cc
  tracectl/slurm.cc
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
  PRIVATE absl::cord absl::time nlohmann_json::nlohmann_json PkgConfig::httplib
          ${CMAKE_DL_LIBS})
add_subdirectory(report)

add_executable(tracectl tracectl/main.cc)
target_link_libraries(tracectl PRIVATE tracerd_client CLI11::CLI11)
install(TARGETS tracectl DESTINATION bin)

# The Python client joins the agent's package. It makes its messages from the service's descriptor,
# so it does not depend on the version of protobuf.
set(package ${PROJECT_BINARY_DIR}/lib/tracerd/python/tracerd)
add_custom_command(
  OUTPUT ${package}/client.py ${package}/tracerd.desc
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/python/client.py ${package}/client.py
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --descriptor_set_out ${package}/tracerd.desc
          ${PROJECT_SOURCE_DIR}/proto/tracerd.proto
  DEPENDS python/client.py ${PROJECT_SOURCE_DIR}/proto/tracerd.proto)
add_custom_target(tracerd_python_client DEPENDS ${package}/client.py ${package}/tracerd.desc)
add_dependencies(tracerd_staged_files tracerd_python_client)
