# Reading the libraries' headers is most of what an unoptimised compile costs. Lint and the release
# build do without this, so a missing include is still found.
option(TRACERD_PRECOMPILE "Precompile the libraries' headers" OFF)

function(tracerd_precompile target)
  if(TRACERD_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <filesystem> <functional> <map> <memory> <optional> <span> <string> <vector> ${ARGN})
  endif()
endfunction()

set(trace_headers <absl/container/flat_hash_map.h> <absl/status/statusor.h> <fmt/format.h>)
tracerd_precompile(tracerd_agent_objects)
tracerd_precompile(tracerd_trace ${trace_headers})
tracerd_precompile(tracerd_explain ${trace_headers})
set(rpc_headers <google/protobuf/map_field_inl.h> <google/protobuf/message.h>)
tracerd_precompile(tracerd_daemon ${trace_headers} ${rpc_headers} <spdlog/spdlog.h>)
tracerd_precompile(tracerd_client ${trace_headers} ${rpc_headers})
