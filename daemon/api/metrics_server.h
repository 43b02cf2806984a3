// Serves Prometheus's text format at /metrics, from threads of its own.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/status.h"
#include "daemon/runtime/readings.h"

namespace tracerd::api {

class MetricsServer {
 public:
  // `read` gives nothing if the daemon's loop does not answer.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(
      const std::string& address, std::function<std::optional<runtime::Readings>()> read);

  virtual ~MetricsServer() = default;
};

}  // namespace tracerd::api
