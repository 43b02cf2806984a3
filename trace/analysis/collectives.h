// Tells the collectives that were only enqueued from those that completed.
//
// On a GPU one has completed once a kernel that it launched is reported. With gloo it has once its
// asynchronous span has ended. That begins inside the call or, in newer versions of torch, on a
// worker thread. A group's workers take its calls in order, but may overtake another group's, so a
// span goes to the oldest waiting call of its own kind if there is one.
#pragma once

#include <absl/strings/ascii.h>

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/args_json.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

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
  explicit CollectiveTracker(const store::Trace& trace) : trace_(trace) {}

  void AddThreadBlock(const model::EventBlock& block) {
    std::vector<std::string_view> names(block.args.size());
    for (size_t i = 1; i < names.size(); ++i)
      names[i] = model::Args(block.args[i])[model::Key::kCollectiveName].text();
    for (const model::Event& event : block.events) {
      if (event.Has(model::Event::kContinues)) continue;
      if (event.Has(model::Event::kAsync)) {
        const bool has_ended = !event.Has(model::Event::kUnfinished | model::Event::kCut);
        if (const std::string_view name = trace_.strings()[event.name]; name.starts_with("gloo:")) {
          ThreadOf(block.track)
              .gloo_spans.push_back({event.start, has_ended, KindOf(name.substr(5))});
        }
      } else if (!names[event.args].empty() && names[event.args] != "wait") {
        Add(block.track, event, block.args[event.args]);
      }
    }
  }

  // Something that the thread of that track began at that time has ended.
  void AddCompletion(uint32_t track, int64_t began) {
    ThreadOf(track).completions.push_back(began);
  }

  void Finish(std::vector<GroupProgress>& out) {
    std::map<uint32_t, std::vector<Call*>> queued;  // by process
    std::map<uint32_t, std::vector<GlooSpan>> of_workers;
    for (auto& [where, thread] : threads_) {
      std::ranges::sort(thread.calls, {}, &Call::start);
      for (const int64_t began : thread.completions) {
        if (Call* call = thread.CallAt(began)) call->is_complete = true;
      }
      for (const GlooSpan& span : thread.gloo_spans) {
        Call* call = thread.CallAt(span.began);
        if (call == nullptr) of_workers[where.first].push_back(span);
        if (call != nullptr) call->is_complete = span.has_ended;
        if (call != nullptr) call->is_queued = false;
      }
      for (Call& call : thread.calls) {
        if (call.is_queued) queued[where.first].push_back(&call);
      }
    }
    for (auto& [process, spans] : of_workers) MatchInOrder(queued[process], spans);

    std::map<std::pair<uint32_t, std::string>, GroupProgress> groups;
    for (const auto& [where, thread] : threads_) {
      for (const Call& call : thread.calls) {
        GroupProgress& group = groups[{where.first, call.group}];
        group.pid = trace_.processes()[where.first].pid;
        group.group = call.group;
        ++group.enqueued;
        group.last_enqueued = std::max(group.last_enqueued, call.sequence);
        if (!call.is_complete) continue;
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
    size_t kind;
    bool is_queued;  // for one of gloo's workers
    bool is_complete = false;
  };
  struct GlooSpan {
    int64_t began;
    bool has_ended;
    size_t kind;
  };
  struct Thread {
    std::vector<Call> calls;
    std::vector<int64_t> completions;
    std::vector<GlooSpan> gloo_spans;

    Call* CallAt(int64_t time) {
      const auto after = std::ranges::upper_bound(calls, time, {}, &Call::start);
      return after != calls.begin() && time <= after[-1].end ? &after[-1] : nullptr;
    }
  };

  static void MatchInOrder(std::vector<Call*>& calls, std::vector<GlooSpan>& spans) {
    std::ranges::sort(calls, {}, &Call::start);
    std::ranges::sort(spans, {}, &GlooSpan::began);
    std::map<size_t, std::deque<Call*>> of_kind;
    for (Call* call : calls) of_kind[call->kind].push_back(call);
    std::erase_if(spans, [&](const GlooSpan& span) { return Take(of_kind[span.kind], span); });
    // gloo runs some kinds as others.
    std::deque<Call*> rest(calls.begin(), calls.end());
    std::erase_if(rest, [](const Call* call) { return !call->is_queued; });
    for (const GlooSpan& span : spans) Take(rest, span);
  }

  // Gives the span to the first of the calls, if that was made by then.
  static bool Take(std::deque<Call*>& calls, const GlooSpan& span) {
    if (calls.empty() || calls.front()->start > span.began) return false;
    calls.front()->is_complete = span.has_ended;
    calls.front()->is_queued = false;
    calls.pop_front();
    return true;
  }

  // The same for a call's "allreduce" and gloo's all_reduce.
  static size_t KindOf(std::string_view name) {
    std::string letters(name);
    std::erase_if(letters, [](char each) { return !absl::ascii_isalpha(each); });
    return std::hash<std::string>()(letters);
  }

  Thread& ThreadOf(uint32_t track) {
    return threads_[{trace_.tracks()[track].process, trace_.tracks()[track].tid}];
  }

  void Add(uint32_t track, const model::Event& event, std::string_view args) {
    const model::Args call(args);
    const std::optional<int64_t> sequence = call[model::Key::kSequence].integer();
    ThreadOf(track).calls.push_back({event.start, event.end, sequence,
                                     model::TextOrJson(call[model::Key::kGroupName]),
                                     KindOf(call[model::Key::kCollectiveName].text()),
                                     sequence && call[model::Key::kBackend].text() == "gloo"});
  }

  const store::Trace& trace_;
  std::map<std::pair<uint32_t, std::string>, Thread> threads_;  // by process and tid
};

}  // namespace tracerd::analysis
