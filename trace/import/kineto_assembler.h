// Turns the events of a JSON trace, which come in no useful order, into processes, tracks and
// blocks. Memory grows with the number of distinct names and threads, not with that of events.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/id_set.h"
#include "trace/import/kineto_event.h"
#include "trace/import/kineto_origins.h"
#include "trace/model/trace_builder.h"
#include "trace/store/event_sorter.h"
#include "trace/store/trace_writer.h"

namespace tracerd::importer::kineto {

// What the file says outside its timed events.
struct FileFacts {
  model::TraceInfo info;
  int64_t base_time = 0;
  std::optional<int32_t> rank;
  std::optional<int32_t> world_size;
  std::string gpu_model;
  std::map<std::string, std::string> process_names;
  std::map<std::pair<std::string, std::string>, std::string> thread_names;
  // Only in our own exports, and in a dump.
  std::vector<model::Process> processes;
};

class Assembler {
 public:
  static constexpr size_t kMaxTracks = size_t{1} << 18;

  // `raw` has a time. `order` is its place in the file.
  absl::Status Add(const RawEvent& raw, uint64_t order);
  // The latest time so far.
  int64_t end() const { return end_; }
  absl::Status Finish(FileFacts facts, store::TraceWriter& writer);

 private:
  struct TrackKey {
    model::TrackKind kind;
    std::string pid;
    std::string tid;
    std::string category;
    std::string owner;

    auto operator<=>(const TrackKey&) const = default;
  };
  // With the sorter's buckets that hold each one's events.
  using Tracks = std::map<TrackKey, std::vector<uint32_t>>;

  absl::Status Store(const RawEvent& raw, uint64_t order);
  absl::Status StoreOrLoseTimeless();
  void CountLoss(uint32_t process, const char* cause, uint64_t events);
  uint32_t BucketOf(model::EventKind kind, const RawEvent& raw);
  Tracks ListTracks() const;
  void AddProcesses(const Tracks& tracks);
  uint32_t ProcessOf(const TrackKey& key, const model::Event& event, uint32_t by_pid);
  model::Track Describe(const TrackKey& key, uint32_t process);
  absl::Status WriteTrack(const TrackKey& key, const std::vector<uint32_t>& buckets,
                          store::TraceWriter& writer);

  model::TraceBuilder builder_;
  Origins origins_{builder_};
  store::EventSorter sorter_;
  std::vector<TrackKey> buckets_;
  absl::flat_hash_map<std::string, uint32_t> bucket_by_text_;
  std::string text_;
  model::ArgsBuilder args_;
  int64_t start_ = model::kMaxTime;
  int64_t end_ = -model::kMaxTime;
  bool has_torch_events_ = false;
  // Calls and device work at time 0, which is what CUPTI gives those that it could not time.
  std::vector<std::pair<RawEvent, uint64_t>> timeless_;
  uint64_t more_timeless_ = 0;
  std::map<uint32_t, uint64_t> impossible_;  // by process
  model::Interval written_{model::kMaxTime, -model::kMaxTime};

  FileFacts facts_;
  std::map<std::string, uint32_t> process_by_pid_;
  std::map<uint32_t, IdSet> correlations_;         // by process, if there are several
  std::map<uint64_t, uint32_t> process_by_range_;  // of its correlation ids
  std::map<std::string, uint32_t> process_by_device_;
  uint64_t last_id_ = 0;
  uint64_t last_call_id_ = 0;
};

}  // namespace tracerd::importer::kineto
