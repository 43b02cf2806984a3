// Reads jobs and incidents from the history.
#pragma once

#include <optional>
#include <vector>

#include "daemon/flight/snapshot.h"
#include "daemon/history/connection.h"
#include "proto/tracerd.pb.h"

namespace tracerd::history {

// Whose jobs a caller wants.
struct JobFilter {
  // From a selector that has been through capture::Narrow.
  static absl::StatusOr<JobFilter> Of(const v1::Selector& selector);

  bool Takes(uint32_t its_uid, const std::string& its_job) const;

  std::optional<uint32_t> uid;
  std::string job;
};

// Ranked. If the filter names a job, they have their courses and their incidents.
absl::StatusOr<std::vector<v1::Job>> ReadJobs(Connection& history, const JobFilter& filter,
                                              int64_t from_us,
                                              std::span<const flight::JobName> running);

// Oldest first.
absl::StatusOr<std::vector<v1::Incident>> ReadLastIncidents(Connection& history, int64_t count);

}  // namespace tracerd::history
