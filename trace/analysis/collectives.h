// Tells the collectives that were only enqueued from those that completed.
//
// On a GPU one has completed once a kernel that it launched is reported. With gloo it has once the
// asynchronous span that it began has ended.
#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd {

// NCCL's and RCCL's kernels, and hand-written ones such as a one-shot all-reduce.
inline bool IsCommunicationKernel(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name.substr(0, name.find('<')));
  return std::ranges::any_of(
      std::array{"nccl", "rccl", "nvshmem", "all_reduce", "allreduce", "all_gather", "allgather",
                 "reduce_scatter", "reducescatter", "all_to_all", "alltoall",
                 "cross_device_reduce"},
      [&](const char* mark) { return lower.find(mark) != std::string::npos; });
}

// One process's part in one group.
struct GroupProgress {
  int64_t pid = 0;
  std::string group;
  uint64_t enqueued = 0;
  uint64_t completed = 0;
  // Sequence numbers, where they are known.
  std::optional<int64_t> last_enqueued;
  std::optional<int64_t> last_completed;
};

class CollectiveTracker {
 public:
  explicit CollectiveTracker(const Trace& trace) : trace_(trace) {}

  void AddThreadBlock(const EventBlock& block) {
    std::vector<std::string_view> names(block.args.size());
    for (size_t i = 1; i < names.size(); ++i) names[i] = FindArg(block.args[i], "Collective name");
    for (const Event& event : block.events) {
      if (event.Has(Event::kContinues)) continue;
      if (event.Has(Event::kAsync)) {
        const bool has_ended = !event.Has(Event::kUnfinished | Event::kCut);
        if (has_ended && trace_.strings()[event.name].starts_with("gloo:"))
          AddCompletion(block.track, event.start);
      } else if (!names[event.args].empty() && names[event.args] != "\"wait\"") {
        Add(block.track, event, block.args[event.args]);
      }
    }
  }

  // Something that the thread of that track began at that time has ended.
  void AddCompletion(uint32_t track, int64_t began) {
    ThreadOf(track).completions.push_back(began);
  }

  void Finish(std::vector<GroupProgress>& out) {
    std::map<std::pair<uint32_t, std::string>, GroupProgress> groups;
    for (auto& [where, thread] : threads_) {
      std::ranges::sort(thread.completions);
      for (const Call& call : thread.calls) {
        GroupProgress& group = groups[{where.first, call.group}];
        group.pid = trace_.processes()[where.first].pid;
        group.group = call.group;
        ++group.enqueued;
        group.last_enqueued = std::max(group.last_enqueued, call.sequence);
        const auto next = std::ranges::lower_bound(thread.completions, call.start);
        if (next == thread.completions.end() || *next > call.end) continue;
        ++group.completed;
        group.last_completed = std::max(group.last_completed, call.sequence);
      }
    }
    for (auto& [key, group] : groups) out.push_back(std::move(group));
  }

 private:
  struct Call {
    int64_t start;
    int64_t end;
    std::optional<int64_t> sequence;
    std::string group;
  };
  struct Thread {
    std::vector<Call> calls;
    std::vector<int64_t> completions;
  };

  Thread& ThreadOf(uint32_t track) {
    return threads_[{trace_.tracks()[track].process, trace_.tracks()[track].tid}];
  }

  void Add(uint32_t track, const Event& event, std::string_view args) {
    std::string_view group = FindArg(args, "Process Group Name");
    if (group.size() >= 2 && group.starts_with('"')) group = group.substr(1, group.size() - 2);
    int64_t sequence = -1;
    const bool is_numbered = absl::SimpleAtoi(std::string(FindArg(args, "Seq")), &sequence);
    ThreadOf(track).calls.push_back({event.start, event.end,
                                     is_numbered ? std::optional(sequence) : std::nullopt,
                                     std::string(group)});
  }

  const Trace& trace_;
  std::map<std::pair<uint32_t, std::string>, Thread> threads_;  // by process and tid
};

}  // namespace tracerd
