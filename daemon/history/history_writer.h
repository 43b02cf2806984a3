// Adds to the history, and forgets its oldest days.
#pragma once

#include <filesystem>
#include <span>

#include "daemon/flight/chronicle.h"
#include "daemon/history/connection.h"

namespace tracerd::history {

class HistoryWriter {
 public:
  // Only one daemon at a time can have a directory open.
  static absl::StatusOr<HistoryWriter> Open(const std::filesystem::path& file);

  Connection& connection() { return connection_; }

  // A digest replaces the one of its process that has the same start.
  absl::Status AddDigests(const flight::JobName& job, std::span<const model::Process> processes,
                          std::span<const digest::Digest> digests);
  absl::Status AddIncident(const flight::JobName& job, const v1::Incident& incident,
                           const std::string& trace);
  absl::Status AddEnd(const flight::JobEnd& end);

  // Forgets whole days, so that a day's shipped file never shrinks. Today is never forgotten.
  // Returns how many days were forgotten before they were shipped.
  absl::StatusOr<int> Tidy(const runtime::HistorySettings& settings, int64_t now_us);
  absl::StatusOr<int64_t> Bytes();

 private:
  HistoryWriter(UniqueFd lock, Connection connection)
      : lock_(std::move(lock)), connection_(std::move(connection)) {}

  absl::StatusOr<int64_t> IdOf(const flight::JobName& job, int64_t time_us);
  absl::Status MarkChanged(const char* table, int64_t time_us);
  absl::Status AddDigest(int64_t job, const model::Process& process, const digest::Digest& digest);
  absl::Status ForgetUntil(int64_t day);

  UniqueFd lock_;
  Connection connection_;
};

}  // namespace tracerd::history
