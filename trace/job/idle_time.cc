#include "trace/job/idle_time.h"

#include <algorithm>
#include <set>

#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

// A shorter gap may only be two samples that were missed.
constexpr int64_t kShortestIdleTime = 25'000'000;

enum class Wait : uint8_t { kOther, kForWork, kForNetwork };

bool EndsWithAny(std::string_view text, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view end) { return text.ends_with(end); });
}

// What a thread that is blocked with that stack waits for.
Wait WaitOf(const store::Trace& trace, model::FrameId stack) {
  const model::Frame* innermost = nullptr;
  for (; stack != 0; stack = trace.frames()[stack].caller) {
    const model::Frame& frame = trace.frames()[stack];
    if (frame.line == 0) continue;  // native
    if (innermost == nullptr) innermost = &frame;
    // A wait for a batch or a child blocks in the same calls as an idle server.
    if (EndsWithAny(trace.strings()[frame.file],
                    {"/data/dataloader.py", "/multiprocessing/connection.py", "/subprocess.py"})) {
      return Wait::kOther;
    }
  }
  if (innermost == nullptr) return Wait::kOther;
  const std::string& file = trace.strings()[innermost->file];
  if (EndsWithAny(file, {"/selectors.py", "/asyncio/runners.py", "/grpc/_server.py"}) ||
      (file.ends_with("/socket.py") && trace.strings()[innermost->function] == "accept")) {
    return Wait::kForNetwork;
  }
  return EndsWithAny(file, {"/threading.py", "/queue.py", "/futures/thread.py", "/socket.py"}) &&
                 trace.strings()[innermost->function] != "join"
             ? Wait::kForWork
             : Wait::kOther;
}

class BusyTime {
 public:
  explicit BusyTime(const RankProfile& profile)
      : reader_(*profile.reader), process_(profile.process) {}

  // In order, and at least kShortestIdleTime apart. Empty unless the process is a sampled server.
  std::vector<Interval> Find() {
    if (!IsServer()) return {};
    std::set<std::string> stepping;
    ForEachEvent(model::TrackKind::kThread,
                 [&](const model::Track& track, const model::Event& event) {
                   if (event.kind == model::EventKind::kStep) stepping.insert(track.tid);
                   if (event.kind == model::EventKind::kStep || model::IsHostSpan(event.kind))
                     Add({event.start, event.end});
                 });
    ForEachEvent(model::TrackKind::kSamples,
                 [&](const model::Track& track, const model::Event& sample) {
                   if (stepping.contains(track.tid) && WaitIn(sample) == Wait::kOther)
                     Add({sample.start, sample.end});
                 });
    std::vector<Interval> unordered = std::exchange(busy_, {});
    std::ranges::sort(unordered, {}, &Interval::start);
    for (const Interval& each : unordered) Add(each);
    return std::move(busy_);
  }

 private:
  template <typename Visit>
  void ForEachEvent(model::TrackKind kind, Visit visit) {
    for (const size_t block : reader_.BlocksOf(process_)) {
      const model::Track& track = reader_.TrackOf(block);
      if (track.kind != kind) continue;
      for (const model::Event& event : reader_.trace().ReadEvents(block).events)
        visit(track, event);
    }
  }

  bool IsServer() {
    bool listens = false;
    ForEachEvent(model::TrackKind::kSamples,
                 [&](const model::Track& /*track*/, const model::Event& sample) {
                   listens |= WaitIn(sample) == Wait::kForNetwork;
                 });
    return listens;
  }

  Wait WaitIn(const model::Event& sample) {
    if (reader_.trace().strings()[sample.name] != model::kBlockedName) return Wait::kOther;
    const auto [known, is_new] = waits_.try_emplace(sample.stack);
    if (is_new) known->second = WaitOf(reader_.trace(), sample.stack);
    return known->second;
  }

  void Add(Interval next) {
    const bool joins_last = !busy_.empty() && next.start >= busy_.back().start &&
                            next.start - busy_.back().end < kShortestIdleTime;
    if (joins_last) {
      busy_.back().end = std::max(busy_.back().end, next.end);
    } else {
      busy_.push_back(next);
    }
  }

  Reader& reader_;
  uint32_t process_;
  absl::flat_hash_map<model::FrameId, Wait> waits_;
  std::vector<Interval> busy_;
};

}  // namespace

void LeaveOutIdleTime(RankProfile& profile) {
  const store::Trace& trace = profile.reader->trace();
  // A flight recorder has too few samples and ops to tell.
  if (trace.processes()[profile.process].step_rule != "module" || !trace.info().trigger.empty())
    return;
  const std::vector<Interval> busy = BusyTime(profile).Find();
  size_t after = 1;  // the stretch that follows the gap
  for (size_t index = 1; index < profile.steps.size(); ++index) {
    Step& step = profile.steps[index];
    while (after < busy.size() && busy[after - 1].end < step.start) ++after;
    if (after >= busy.size() || busy[after].start > step.end) continue;
    // What follows a module call still belongs to its request.
    const int64_t idle_from = profile.steps[index - 1].end = busy[after - 1].end;
    while (after < busy.size() && busy[after].start <= step.end) step.start = busy[after++].start;
    profile.idle_time += step.start - idle_from;
  }
}

}  // namespace tracerd::job
