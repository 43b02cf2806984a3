// The handlers of proto/tracerd.proto. gRPC's threads pass each call to the event loop and wait.
#pragma once

#include <functional>
#include <memory>

#include "daemon/call_registry.h"

namespace grpc {
class ServerContext;
class Service;
}  // namespace grpc

namespace tracerd {

class Daemon;
class EventLoop;

// Says who is calling, or why they are refused. No handler runs without it.
using Doorkeeper = std::function<absl::StatusOr<Caller>(const grpc::ServerContext&)>;

std::unique_ptr<grpc::Service> MakeRpcService(EventLoop& loop, Daemon& daemon, CallRegistry& calls,
                                              Doorkeeper doorkeeper);

}  // namespace tracerd
