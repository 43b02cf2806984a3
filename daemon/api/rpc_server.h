// Serves gRPC on the control socket and, if it is configured, on TCP. It lives on the event loop's
// thread.
#pragma once

#include <memory>

#include "daemon/core/daemon.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/listeners.h"
#include "daemon/runtime/settings.h"

namespace tracerd::api {

class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(runtime::Listener& control,
                                                          runtime::EventLoop& loop,
                                                          core::Daemon& daemon);

  // Gives running calls a moment, and then cancels them.
  virtual ~RpcServer() = default;

  // A new address or certificate ends the calls on TCP. After an error all is as it was.
  virtual absl::Status Reconfigure(const runtime::Settings& settings) = 0;
};

}  // namespace tracerd::api
