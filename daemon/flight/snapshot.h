// What the flight recorder held at one moment, and its way into a file.
#pragma once

#include <future>
#include <vector>

#include "daemon/capture/capture_store.h"
#include "daemon/flight/history.h"
#include "proto/tracerd.pb.h"

namespace tracerd::flight {

struct JobName {
  uint32_t uid = 0;
  std::string id;   // "pid N" if it has none
  std::string run;  // then this tells it from others of that name
  std::string command;
};

struct Snapshot {
  std::optional<JobName> job;  // if the history is to hear of it
  model::TraceInfo info;
  runtime::Owner owner;
  std::string key;
  int64_t epoch_offset = 0;
  int64_t clock_step = 0;  // as in v1::Capture
  std::vector<model::Process> processes;
  std::vector<FlightHistory> histories;  // one for each
};

absl::Status WriteSnapshot(const Snapshot& snapshot, int fd);

// Writes it on a thread of its own, and then copies it into `copy_dir` unless that is empty.
std::future<v1::Capture> SaveSnapshot(Snapshot snapshot, capture::CaptureStore::NewFile file,
                                      const std::string& copy_dir);

// Called at the start, so that a bad directory is not first found after the crash.
absl::Status PrepareSnapshotDir(const std::string& dir);

}  // namespace tracerd::flight
