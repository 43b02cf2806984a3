#include "trace/edit/cycles.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "trace/edit/trace_copier.h"
#include "trace/model/args.h"
#include "trace/model/kineto_names.h"

namespace tracerd::edit {
namespace {

// Where torch.profiler names the host, in its newer versions.
constexpr const char* kHostKey = "host_name";

// The host, pid, rank and world size of each process. Empty for a trace that is no cycle.
using Identity =
    std::vector<std::tuple<std::string, int64_t, std::optional<int32_t>, std::optional<int32_t>>>;

Identity IdentityOf(const store::Trace& trace) {
  const model::TraceInfo& info = trace.info();
  // An export of a capture is imported too, but has its own sources, steps and losses.
  if (!info.imported || !info.sources.empty() || trace.blocks().empty()) return {};
  const auto host = info.imported_keys.find(kHostKey);
  Identity identity;
  for (const model::Process& process : trace.processes()) {
    if (process.pid == 0 && !process.rank) return {};
    identity.emplace_back(host != info.imported_keys.end() ? host->second : trace.HostOf(process),
                          process.pid, process.rank, process.world_size);
  }
  return identity;
}

struct StepNumbers {
  int64_t first = INT64_MAX;
  int64_t last = INT64_MIN;
};

StepNumbers StepNumbersOf(const store::Trace& trace) {
  StepNumbers steps;
  for (const std::string& name : trace.strings()) {
    if (const std::optional<int64_t> number = model::NumberOfStep(name))
      steps = {std::min(steps.first, *number), std::max(steps.last, *number)};
  }
  return steps;
}

// For each run, the indexes of its cycles, in order of time.
std::vector<std::vector<size_t>> FindRuns(std::span<const store::Trace> traces) {
  std::vector<size_t> by_time(traces.size());
  std::iota(by_time.begin(), by_time.end(), 0);
  std::ranges::stable_sort(by_time, {}, [&](size_t index) { return traces[index].info().start; });

  struct Tail {
    size_t run;
    int64_t end;
    int64_t last_step;
  };
  std::vector<std::vector<size_t>> runs;
  std::map<Identity, std::vector<Tail>> tails;
  for (const size_t index : by_time) {
    const model::TraceInfo& info = traces[index].info();
    const Identity identity = IdentityOf(traces[index]);
    if (identity.empty()) {
      runs.push_back({index});
      continue;
    }
    const StepNumbers steps = StepNumbersOf(traces[index]);
    std::vector<Tail>& own = tails[identity];
    // In containers, each run has the same pids. The latest one is the one that may still go on.
    const auto before = std::find_if(own.rbegin(), own.rend(), [&](const Tail& tail) {
      return tail.end <= info.start && tail.last_step < steps.first;
    });
    if (before == own.rend()) {
      own.push_back({runs.size(), info.end, steps.last});
      runs.push_back({index});
    } else {
      *before = {before->run, info.end, std::max(before->last_step, steps.last)};
      runs[before->run].push_back(index);
    }
  }
  std::ranges::sort(runs);
  return runs;
}

// Moves each cycle's ids past those of the cycles before it.
class Renumbering {
 public:
  void BeginCycle(const store::Trace& cycle) {
    shift_ = last_;
    // Correlation ids mostly go on counting, and then stay what the file says.
    const auto repeats = [&](const model::BlockInfo& block) {
      return cycle.tracks()[block.track].kind == model::TrackKind::kCalls &&
             block.keys.min <= last_.correlation;
    };
    if (std::ranges::none_of(cycle.blocks(), repeats)) shift_.correlation = 0;
  }

  void Move(model::EventBlock& block) {
    for (model::Event& event : block.events) {
      if (model::IsHostSpan(event.kind)) {
        Move(event.id, &Ids::span);
      } else if (model::IsPythonCall(event.kind)) {
        Move(event.id, &Ids::call);
        Move(event.link, &Ids::call);
      } else if (model::IsCall(event.kind) || model::IsDeviceWork(event.kind) ||
                 event.kind == model::EventKind::kOther) {
        Move(event.value, &Ids::correlation);
      }
    }
    if (shift_.correlation == 0) return;
    for (std::string& args : block.args) MoveAwaited(args);
  }

 private:
  struct Ids {
    uint64_t span = 0;
    uint64_t call = 0;
    uint64_t correlation = 0;
  };

  void Move(uint64_t& id, uint64_t Ids::*space) {
    if (id == 0) return;
    id += shift_.*space;
    last_.*space = std::max(last_.*space, id);
  }

  // A wait names the call that recorded its event.
  void MoveAwaited(std::string& args) const {
    const int64_t awaited = model::Args(args)[model::Key::kWaitOnCorrelation].integer().value_or(0);
    if (awaited <= 0) return;
    model::ArgsBuilder moved;
    for (const model::Member& arg : model::Args(args)) {
      arg.key == model::Key::kWaitOnCorrelation ? moved.Add(arg.key, awaited + shift_.correlation)
                                                : moved.Add(arg);
    }
    args = moved.Take();
  }

  Ids shift_;
  Ids last_;
};

model::Process JoinProcess(std::span<store::Trace> cycles, uint32_t index) {
  std::vector<model::Interval> recorded;
  bool uses_device = false;
  for (const store::Trace& cycle : cycles) {
    // More than one, if it was joined before.
    const std::vector<model::Interval> own = cycle.CoverageOf(index, "ops");
    recorded.insert(recorded.end(), own.begin(), own.end());
    uses_device |= std::ranges::any_of(cycle.tracks(), [&](const model::Track& track) {
      return track.process == index && track.kind == model::TrackKind::kStream;
    });
  }
  model::Process process = cycles.front().processes()[index];
  process.end = cycles.back().processes()[index].end;
  process.coverage = {{"spans", recorded}, {"ops", recorded}};
  if (uses_device) process.coverage["gpu"] = recorded;
  return process;
}

model::TraceInfo JoinInfo(std::span<const store::Trace> cycles) {
  model::TraceInfo info = cycles.front().info();
  info.end = cycles.back().info().end;
  for (const store::Trace& cycle : cycles.subspan(1)) {
    const std::vector<std::string>& warnings = cycle.info().warnings;
    info.warnings.insert(info.warnings.end(), warnings.begin(), warnings.end());
  }
  // Those name only the first cycle's threads. Without them, an export names each from its track.
  info.imported_keys.erase(model::kineto::kEventsKey);
  return info;
}

absl::StatusOr<store::Trace> Join(std::vector<store::Trace> cycles) {
  ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
  store::TraceWriter writer(scratch.get());
  model::TraceBuilder builder;
  for (uint32_t index = 0; index < cycles.front().processes().size(); ++index)
    builder.AddProcess(JoinProcess(cycles, index));
  builder.EditInfo() = JoinInfo(cycles);

  using Place = std::tuple<uint32_t, model::TrackKind, std::string, std::string, std::string>;
  std::map<Place, store::TrackWriter> tracks;
  std::vector<store::TrackWriter*> in_order;
  Renumbering ids;
  const Selection everything;
  for (store::Trace& cycle : cycles) {
    ids.BeginCycle(cycle);
    cycle.Amend([&ids](model::EventBlock& block) { ids.Move(block); });
    TraceCopier copier(cycle, everything, nullptr, builder, writer);
    for (uint32_t index = 0; index < cycle.tracks().size(); ++index) {
      const model::Track& track = cycle.tracks()[index];
      const auto [joined, is_new] =
          tracks.try_emplace({track.process, track.kind, track.pid, track.tid, track.category},
                             builder, writer, track);
      if (is_new) in_order.push_back(&joined->second);
      RETURN_IF_ERROR(copier.CopyTrack(index, joined->second));
    }
    RETURN_IF_ERROR(cycle.status());
  }
  for (store::TrackWriter* track : in_order) RETURN_IF_ERROR(track->Finish());
  RETURN_IF_ERROR(writer.Write(builder.TakeBatch()));
  RETURN_IF_ERROR(writer.Finish());
  return store::Trace::Open(std::move(scratch), cycles.front().name());
}

}  // namespace

absl::StatusOr<std::vector<store::Trace>> JoinCycles(std::vector<store::Trace> traces) {
  if (traces.size() < 2) return traces;
  std::vector<store::Trace> joined;
  for (const std::vector<size_t>& run : FindRuns(traces)) {
    if (run.size() == 1) {
      joined.push_back(std::move(traces[run.front()]));
      continue;
    }
    std::vector<store::Trace> cycles;
    cycles.reserve(run.size());
    for (const size_t index : run) cycles.push_back(std::move(traces[index]));
    ASSIGN_OR_RETURN(store::Trace whole, Join(std::move(cycles)));
    joined.push_back(std::move(whole));
  }
  return joined;
}

}  // namespace tracerd::edit
