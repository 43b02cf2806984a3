tracerd_declare_room(proto)
add_library(tracerd_proto INTERFACE)
target_include_directories(tracerd_proto INTERFACE ${PROJECT_SOURCE_DIR})

tracerd_declare_room(wire PATHS proto/environment.h proto/handshake.h proto/shm_abi.h proto/views.h
                     USES proto)
add_library(tracerd_wire INTERFACE)
target_link_libraries(tracerd_wire INTERFACE tracerd_proto)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(stem ${generated}/proto/tracerd)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} --grpc_out ${generated}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/tracerd.proto
  DEPENDS tracerd.proto)

tracerd_declare_room(rpc
  PATHS proto/capture_job.h proto/tracerd. proto/health. google/protobuf/ grpc USES proto)
add_library(tracerd_rpc STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
target_include_directories(tracerd_rpc SYSTEM PUBLIC ${generated})
target_compile_definitions(tracerd_rpc PUBLIC TRACERD_VERSION="${PROJECT_VERSION}")
target_link_libraries(tracerd_rpc PUBLIC tracerd_proto protobuf::libprotobuf PkgConfig::grpc)

# An object, not an archive: nothing refers to it, and it registers itself.
add_custom_command(
  OUTPUT ${generated}/proto/health.pb.cc ${generated}/proto/health.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/health.proto
  DEPENDS health.proto)
add_library(tracerd_health OBJECT ${generated}/proto/health.pb.cc)
target_include_directories(tracerd_health SYSTEM PRIVATE ${generated})
target_link_libraries(tracerd_health PRIVATE protobuf::libprotobuf)
