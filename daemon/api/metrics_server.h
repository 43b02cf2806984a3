// Serves Prometheus's text format at /metrics, from a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/status.h"
#include "daemon/api/page_server.h"
#include "daemon/runtime/readings.h"

namespace tracerd::api {

// `read` gives nothing if the daemon's loop does not answer.
absl::StatusOr<std::unique_ptr<PageServer>> StartMetricsServer(
    const std::string& address, std::function<std::optional<runtime::Readings>()> read);

}  // namespace tracerd::api
