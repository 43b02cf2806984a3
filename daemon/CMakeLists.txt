add_library(tracerd_daemon STATIC
  access.cc
  admission.cc
  agent_server.cc
  call_decoder.cc
  caller.cc
  capture.cc
  capture_store.cc
  capture_writer.cc
  daemon.cc
  daemon_captures.cc
  daemon_processes.cc
  device_decoder.cc
  dictionary_copy.cc
  event_loop.cc
  exit_watch.cc
  flight/flight_log.cc
  flight/flight_recorder.cc
  flight/history.cc
  flight/snapshot.cc
  flight/triggers.cc
  flight/vitals.cc
  gpu_counters.cc
  graph_values.cc
  host_clock.cc
  input_shapes.cc
  listeners.cc
  log.cc
  mapped_region.cc
  metrics_server.cc
  nvml_sampler.cc
  occupancy.cc
  record_decoder.cc
  recording.cc
  retention.cc
  ring_reader.cc
  rpc_server.cc
  rpc_service.cc
  runtime_dir.cc
  sampler/native_reader.cc
  sampler/proc_files.cc
  sampler/process_reader.cc
  sampler/python_reader.cc
  sampler/sample_writer.cc
  sampler/sampler.cc
  sampler/stack_dump.cc
  sampler/thread_state.cc
  selector.cc
  serve.cc
  settings.cc
  traced_process.cc
  wait_matcher.cc)
target_link_libraries(tracerd_daemon
  PUBLIC tracerd_rpc tracerd_trace spdlog::spdlog
  PRIVATE Boost::headers PkgConfig::dw PkgConfig::httplib PkgConfig::prometheus
          PkgConfig::systemd PkgConfig::toml ${CMAKE_DL_LIBS} ${GRPC_REFLECTION_LIBRARY})

add_executable(tracerd main.cc)
target_link_libraries(tracerd PRIVATE tracerd_daemon tracerd_health CLI11::CLI11)
install(TARGETS tracerd DESTINATION bin)
