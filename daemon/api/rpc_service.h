// The handlers of proto/tracerd.proto. gRPC's threads pass each call to the event loop and wait.
#pragma once

#include <functional>
#include <memory>

#include "daemon/api/call_registry.h"
#include "daemon/core/daemon.h"
#include "daemon/runtime/event_loop.h"

namespace grpc {
class ServerContext;
class Service;
}  // namespace grpc

namespace tracerd::api {

// Says who is calling, or why they are refused. No handler runs without it.
using Doorkeeper = std::function<absl::StatusOr<runtime::Caller>(const grpc::ServerContext&)>;

std::unique_ptr<grpc::Service> MakeRpcService(runtime::EventLoop& loop, core::Daemon& daemon,
                                              CallRegistry& calls, Doorkeeper doorkeeper);

}  // namespace tracerd::api
