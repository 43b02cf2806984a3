// Every capture that the daemon has, running or stored: finding them, and the disk that they take.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/capture/capture.h"
#include "daemon/capture/capture_store.h"
#include "daemon/runtime/readings.h"

namespace tracerd::core {

class Catalog {
 public:
  // `settings` must outlive it.
  Catalog(capture::CaptureStore store, const runtime::Settings& settings)
      : store_(std::move(store)), settings_(settings) {}

  const capture::CaptureStore& store() const { return store_; }
  const runtime::DaemonTotals& totals() const { return totals_; }

  // `capture` must stay until its id is stored.
  void AddRunning(const capture::Capture& capture);
  void Store(const v1::Capture& capture);
  // Returns whether this is the first time that anyone has stopped it.
  bool NoteStop(const std::string& id) { return never_stopped_.erase(id) != 0; }
  // Deletes what has expired.
  void Tidy();
  // Deletes those that have a copy in a snapshot directory.
  void DeleteCopied();

  // How many more bytes the owner may store.
  absl::StatusOr<uint64_t> RoomFor(const runtime::Owner& owner, uint64_t min_free) const;
  // Of its running captures, and of its stored ones as of the last Tidy.
  uint64_t RecentBytesOf(const runtime::Owner& owner) const;
  // Keeps room for a snapshot while it is being saved.
  void Promise(const runtime::Owner& owner, uint64_t bytes) { promised_[owner] += bytes; }
  void Release(const runtime::Owner& owner, uint64_t bytes) { promised_[owner] -= bytes; }

  // `name` is an id or a key.
  absl::StatusOr<v1::Capture> Find(const runtime::Caller& caller, const std::string& name) const;
  std::optional<v1::Capture> FindByKey(const runtime::Owner& owner, const std::string& key) const;
  absl::StatusOr<v1::Capture> FindToStop(const runtime::Caller& caller,
                                         const std::string& job) const;

  v1::ListCapturesResponse ListCaptures(const runtime::Caller& caller,
                                        const v1::ListCapturesRequest& request) const;
  absl::StatusOr<UniqueFd> OpenTrace(const runtime::Caller& caller, const std::string& id);
  absl::Status DeleteCapture(const runtime::Caller& caller, const std::string& id);
  // Adds the captures that the caller may see, and the state of the disk.
  void Describe(const runtime::Caller& caller, v1::GetStatusResponse& status) const;

 private:
  // The caller's, running and stored, newest first.
  std::vector<v1::Capture> CapturesOf(const runtime::Caller& caller) const;
  absl::StatusOr<v1::Capture> FindFinished(const runtime::Caller& caller, const std::string& name);
  bool HasRunning(const std::string& id) const;
  uint64_t RunningBytesOf(const runtime::Owner& owner) const;

  capture::CaptureStore store_;
  const runtime::Settings& settings_;
  std::vector<const capture::Capture*> running_;
  std::map<runtime::Owner, uint64_t> stored_bytes_;  // of the owners of those
  std::map<runtime::Owner, uint64_t> promised_;
  std::set<std::string> never_stopped_;
  runtime::DaemonTotals totals_;
};

}  // namespace tracerd::core
