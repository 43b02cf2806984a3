// Serves proto/tracerd.proto. gRPC's threads pass each call to the event loop and wait for it.
#pragma once

#include <memory>
#include <string>

#include "trace/base/status.h"

namespace tracerd {

class Daemon;
class EventLoop;

class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const std::string& runtime_dir,
                                                          EventLoop& loop, Daemon& daemon);

  // Gives running calls a moment, and then cancels them.
  virtual ~RpcServer() = default;
};

}  // namespace tracerd
