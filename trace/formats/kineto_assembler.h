// Turns the events of a torch.profiler file, which come in no useful order, into processes, tracks
// and blocks. It holds them all in memory until Finish.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "trace/formats/kineto_event.h"
#include "trace/formats/kineto_origins.h"
#include "trace/model/trace_builder.h"
#include "trace/store/trace_writer.h"

namespace tracerd::kineto {

// What the file says outside `traceEvents`.
struct FileFacts {
  TraceInfo info;
  int64_t base_time = 0;
  std::optional<int32_t> rank;
  std::optional<int32_t> world_size;
  // Only in our own exports.
  std::vector<Process> processes;
};

class Assembler {
 public:
  absl::Status Add(const RawEvent& raw);
  absl::Status Finish(FileFacts facts, TraceWriter& writer);

 private:
  struct TrackKey {
    TrackKind kind;
    std::string pid;
    std::string tid;
    std::string category;

    auto operator<=>(const TrackKey&) const = default;
  };

  void AddProcesses(FileFacts& facts);
  std::map<uint32_t, std::vector<Event>> SplitByProcess(const TrackKey& key,
                                                        std::vector<Event> events);
  void AddThreadBlocks(uint32_t track, std::vector<Event>& events);
  void AddUnorderedBlocks(uint32_t track, const std::vector<Event>& events);

  TraceBuilder builder_;
  std::map<TrackKey, std::vector<Event>> events_;
  std::vector<std::string> args_ = {""};
  Origins origins_{builder_};
  std::map<std::string, std::string> process_names_;
  std::map<std::pair<std::string, std::string>, std::string> thread_names_;
  std::map<std::string, uint64_t> skipped_phases_;

  std::map<std::string, uint32_t> process_by_pid_;
  absl::flat_hash_map<uint64_t, uint32_t> process_by_correlation_;
  uint64_t last_id_ = 0;
  uint64_t last_call_id_ = 0;
};

}  // namespace tracerd::kineto
