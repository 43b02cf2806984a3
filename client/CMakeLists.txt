tracerd_add_precompiled(client HEADERS <proto/tracerd.pb.h> LIBRARIES tracerd_rpc)

tracerd_add_room(client/launch USES trace/import wire PRECOMPILED plain)
tracerd_add_room(client/attach USES client/launch probes PRECOMPILED plain)
tracerd_add_room(client/output USES ranking trace/diff trace/query PRECOMPILED client
                 LIBRARIES nlohmann_json::nlohmann_json)
add_subdirectory(report)
tracerd_add_room(client/fleet USES client/launch client/output trace/export PRECOMPILED client)
tracerd_add_room(client/flags USES client/fleet PRECOMPILED client LIBRARIES CLI11::CLI11)
tracerd_add_room(client/commands USES client/attach client/flags client/report PRECOMPILED client
                 LIBRARIES absl::time ${CMAKE_DL_LIBS})

tracerd_declare_room(tracectl PATHS client/main. USES client/commands)
add_executable(tracectl main.cc)
target_link_libraries(tracectl PRIVATE tracerd_client_commands)
tracerd_use_precompiled(tracectl client)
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
