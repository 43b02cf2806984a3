// The threads that keep the jobs' history, ship it, and tell of incidents.
#pragma once

#include <optional>

#include "daemon/history/archivist.h"
#include "daemon/ship/shipper.h"
#include "daemon/ship/webhook.h"

namespace tracerd::core {

class JobRecords {
 public:
  explicit JobRecords(const runtime::Settings& settings);
  JobRecords(const JobRecords&) = delete;
  JobRecords& operator=(const JobRecords&) = delete;
  ~JobRecords() { archivist_.Stop(); }

  history::Archivist& archivist() { return archivist_; }
  runtime::FleetReadings Read() const;

 private:
  history::Archivist archivist_;
  std::optional<ship::Shipper> shipper_;
  std::optional<ship::Webhook> webhook_;
};

}  // namespace tracerd::core
