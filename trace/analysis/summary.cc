#include "trace/analysis/summary.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <tuple>

#include "trace/analysis/flops.h"
#include "trace/analysis/nesting.h"
#include "trace/analysis/steps.h"

namespace tracerd::analysis {
namespace {

using RowsByLabel = std::map<std::tuple<std::string, std::string, std::string>, SummaryRow>;

struct Sort {
  std::string_view name;
  long double (*figure)(const Totals&);
};

constexpr std::array kSorts = {
    Sort{"time", [](const Totals& t) -> long double { return t.self + t.device; }},
    Sort{"total", [](const Totals& t) -> long double { return t.total; }},
    Sort{"running", [](const Totals& t) -> long double { return t.running; }},
    Sort{"flops", [](const Totals& t) -> long double { return t.flops; }},
    Sort{"allocated", [](const Totals& t) -> long double { return t.memory.allocated; }},
    Sort{"peak", [](const Totals& t) -> long double { return t.memory.at_peak; }},
    Sort{"end", [](const Totals& t) -> long double { return t.memory.at_end; }},
};

// Reading a block takes about twice as long as adding it up, which only one thread can do.
constexpr size_t kMostThreads = 4;

struct ReadBlock {
  model::EventBlock block;
  std::vector<Nesting> nesting;  // of a thread's spans
};

// Adds one trace to a summary.
class Totaller {
 public:
  Totaller(store::Trace& trace, GroupBy group_by, Summary& summary)
      : trace_(trace),
        summary_(summary),
        correlator_(trace),
        grouping_(trace, correlator_, group_by) {
    for (uint32_t i = 0; i < trace.processes().size(); ++i)
      processes_.push_back({StepFinder(trace, i), CollectiveIndexer(trace, correlator_), 0, {}});
  }

  model::KindSet kinds() const { return grouping_.kinds(); }

  void AddBlock(size_t index, const ReadBlock& read) {
    const model::EventBlock& block = read.block;
    const model::Track& track = trace_.tracks()[block.track];
    CountEvents(block, index, track.process);
    if (track.kind == model::TrackKind::kThread) processes_[track.process].steps.AddThread(block);
    processes_[track.process].collectives.Add(block);
    if (track.kind == model::TrackKind::kThread && grouping_.kinds() != 0) {
      AddSpans(block, read.nesting, track.process);
    } else if (track.kind == model::TrackKind::kSamples &&
               grouping_.group_by() == GroupBy::kSample) {
      for (const model::Event& run : block.events) AddSample(run);
    } else if (track.kind == model::TrackKind::kStream) {
      std::vector<model::Link> links = trace_.ReadLinks(index);
      correlator_.Complete(block, links);
      for (size_t i = 0; i < links.size(); ++i) AddWork(block.events[i], links[i], track.process);
    }
  }

  void Finish(RowsByLabel& rows) {
    std::vector<RowMemory> memory;
    for (uint32_t i = 0; i < processes_.size(); ++i) {
      PerProcess& process = processes_[i];
      FollowMemory(trace_, i, process.memory_blocks, grouping_, summary_.memory, memory);
      const Steps steps = process.steps.Finish();
      const uint64_t partial = std::ranges::count_if(steps.ranges, &StepRange::is_partial);
      summary_.processes.push_back({trace_.processes()[i], process.events, steps.ranges.size(),
                                    partial, steps.RuleName(), steps.MedianLength()});
      const Collectives collectives = process.collectives.Finish();
      summary_.device.communication_time += collectives.DeviceTime();
      std::ranges::move(collectives.ProgressByGroup(trace_.processes()[i].pid),
                        std::back_inserter(summary_.collectives));
      summary_.events += process.events;
    }
    summary_.lost += trace_.CountLost();
    totals_.resize(grouping_.labels().size());
    for (size_t row = 0; row < memory.size(); ++row) totals_[row].memory = memory[row];
    summary_.unattributed += totals_[0];

    std::vector<Totals*> merged = {nullptr};
    for (Grouping::Row row = 1; row < totals_.size(); ++row) {
      const RowLabel& label = grouping_.labels()[row];
      SummaryRow& same = rows[{label.name, label.kind, label.detail}];
      static_cast<RowLabel&>(same) = label;
      merged.push_back(&(same.totals += totals_[row]));
      if (grouping_.group_by() == GroupBy::kModule) AddToCallers(row, merged);
    }
  }

 private:
  struct PerProcess {
    StepFinder steps;
    CollectiveIndexer collectives;
    uint64_t events = 0;
    std::vector<size_t> memory_blocks;
  };

  // A module's total is its submodules' time too. One that calls itself counts once.
  void AddToCallers(Grouping::Row row, const std::vector<Totals*>& merged) const {
    std::set<Totals*> callers;
    for (Grouping::Row at = row; at != 0; at = grouping_.CallerOf(at)) callers.insert(merged[at]);
    for (Totals* caller : callers) {
      caller->total += totals_[row].self;
      caller->device_total += totals_[row].device;
    }
  }

  void CountEvents(const model::EventBlock& block, size_t index, uint32_t process_index) {
    PerProcess& process = processes_[process_index];
    const uint64_t memory_events = summary_.Count(model::EventKind::kMemory);
    uint64_t plain_ops = 0;  // apart, as one increment in memory waits for the last
    for (const model::Event& event : block.events) {
      if (event.kind == model::EventKind::kOp &&
          !event.Has(model::Event::kContinues | model::Event::kUnfinished)) {
        ++plain_ops;
        continue;
      }
      if (event.Has(model::Event::kContinues) || event.kind == model::EventKind::kGap) continue;
      ++process.events;
      if (model::IsIn(event.kind, ~model::KindSet{}))
        ++summary_.by_kind[static_cast<size_t>(event.kind)];
      if (event.Has(model::Event::kUnfinished)) ++summary_.unfinished;
    }
    process.events += plain_ops;
    summary_.by_kind[static_cast<size_t>(model::EventKind::kOp)] += plain_ops;
    if (summary_.Count(model::EventKind::kMemory) != memory_events)
      process.memory_blocks.push_back(index);
  }

  void AddSpans(const model::EventBlock& block, std::span<const Nesting> nesting,
                uint32_t process) {
    const GroupBy group_by = grouping_.group_by();
    const model::KindSet kinds = grouping_.kinds();
    struct Seen {
      Grouping::Row row = 0;
      bool has_flops = false;  // it, or an op around it
    };
    std::vector<Seen> seen(nesting.size());
    const bool has_args = block.args.size() > 1;
    for (size_t i = 0; i < nesting.size(); ++i) {
      const model::Event& span = block.events[i];
      if (!model::IsIn(span.kind, kinds)) continue;
      const Seen outer = nesting[i].op >= 0 ? seen[nesting[i].op] : Seen{};
      const std::string_view args = span.args != 0 ? block.args[span.args] : std::string_view();
      seen[i] = {
          grouping_.RowOf(process, span, args),
          outer.has_flops || (has_args && trace_.MeaningOf(span).formula != model::Formula::kNone)};
      Totals& totals = TotalsOf(seen[i].row);
      totals.self += nesting[i].self;
      if (span.kind == model::EventKind::kOp && span.link != 0) totals.backward += nesting[i].self;
      if (span.Has(model::Event::kContinues)) continue;
      if (span.args != 0 && seen[i].has_flops && !outer.has_flops) {
        totals.flops += FlopsOf(span, block.args[span.args]);
      }
      if (group_by == GroupBy::kModule) {
        totals.count += span.kind == model::EventKind::kModule && !IsItsCaller(span.module) ? 1 : 0;
      } else if (group_by == GroupBy::kOp || group_by == GroupBy::kShape || nesting[i].op < 0 ||
                 outer.row != seen[i].row) {
        ++totals.count;
        totals.total += span.end - span.start;
      }
    }
  }

  // A sample's own time goes to the user's innermost line or, without one, to the innermost frame.
  void AddSample(const model::Event& run) {
    const int64_t time = run.end - run.start;
    std::vector<Grouping::Row> rows;
    for (model::FrameId id = run.stack; id != 0; id = trace_.frames()[id].caller) {
      if (trace_.frames()[id].role != model::FrameRole::kUser) continue;
      const Grouping::Row row = grouping_.RowOfFrame(id);
      if (std::ranges::find(rows, row) == rows.end()) rows.push_back(row);
    }
    if (rows.empty()) rows.push_back(grouping_.RowOfFrame(run.stack));
    for (const Grouping::Row row : rows) TotalsOf(row).total += time;
    Totals& own = TotalsOf(rows.front());
    own.count += run.value;
    own.self += time;
    if (trace_.MeaningOf(run).role == model::Role::kRunning) own.running += time;
    if (run.Has(model::Event::kHoldsGil)) own.with_gil += time;
  }

  // As when it is wrapped by torch.compile, or calls itself.
  bool IsItsCaller(model::ModuleId id) const {
    const model::Module& module = trace_.modules()[id];
    const model::Module& caller = trace_.modules()[module.caller];
    return module.model == caller.model && module.path == caller.path;
  }

  double FlopsOf(const model::Event& op, const std::string& args) {
    if (known_flops_.size() > kMaxKnownFlops) known_flops_.clear();
    const auto [known, is_new] = known_flops_.try_emplace(std::pair(op.name, args));
    if (is_new) known->second = CountFlops(trace_.MeaningOf(op).formula, args);
    return known->second;
  }

  void AddWork(const model::Event& work, const model::Link& link, uint32_t process) {
    if (!model::IsDeviceWork(work.kind)) return;
    const int64_t time = work.end - work.start;
    DeviceSummary& device = summary_.device;
    ++device.events;
    device.time += time;
    if (work.kind == model::EventKind::kKernel) device.kernel_time += time;
    if (link.Has(model::Link::kHasLaunch)) ++device.with_launch;
    if (work.Has(model::Event::kUnfinished)) {
      ++device.unfinished;  // its start may be an estimate
    } else if (link.Has(model::Link::kHasLaunch)) {
      if (work.start < link.launch_start) ++device.before_launch;
      device.worst_lead = std::max(device.worst_lead, link.launch_start - work.start);
    }
    if (link.Has(model::Link::kHasOp)) {
      ++device.with_op;
    } else if (link.Has(model::Link::kHasSpan)) {
      ++device.with_span;
    } else {
      ++(link.Has(model::Link::kHasLaunch) ? device.with_only_launch : device.with_nothing);
    }

    Grouping::Row row = 0;
    if (grouping_.group_by() == GroupBy::kKernel) {
      row = grouping_.RowOf(process, work, {});
      TotalsOf(row) += {.count = 1, .total = time, .self = time, .memory = {}};
    } else if (link.Has(model::Link::kHasOp) && grouping_.kinds() != 0) {
      const model::Event op{
          .link = link.forward, .name = link.op_name, .stack = link.stack, .module = link.module};
      const bool needs_args = grouping_.group_by() == GroupBy::kShape;
      row =
          grouping_.RowOf(process, op, needs_args ? correlator_.ArgsOfOp(process, link.op_id) : "");
    } else if (link.Has(model::Link::kHasSpan) && grouping_.group_by() == GroupBy::kOp) {
      const model::Event span{.name = link.span_name, .kind = model::EventKind::kSpan};
      TotalsOf(grouping_.RowOf(process, span, {})).device_total += time;
    }
    TotalsOf(row).device += time;
  }

  Totals& TotalsOf(Grouping::Row row) {
    if (row >= totals_.size()) totals_.resize(row + 1);
    return totals_[row];
  }

  static constexpr size_t kMaxKnownFlops = 4096;

  store::Trace& trace_;
  Summary& summary_;
  correlate::Correlator correlator_;
  Grouping grouping_;
  std::vector<PerProcess> processes_;
  std::vector<Totals> totals_;
  absl::flat_hash_map<std::pair<model::StringId, std::string>, double> known_flops_;
};

// The blocks from `first` on, as many as are worth starting threads for. Any number of threads may
// read them at once.
class Batch {
 public:
  Batch(store::Trace& trace, size_t first, model::KindSet kinds)
      : trace_(trace),
        first_(first),
        kinds_(kinds),
        blocks_(std::min(kMostBlocks, trace.blocks().size() - first)) {}

  void Read() {
    while (bytes_ < kMostBytes) {
      const size_t index = taken_++;
      if (index >= blocks_.size()) return;
      ReadBlock& read = blocks_[index];
      read.block = trace_.ReadEvents(first_ + index);
      if (trace_.TrackOf(first_ + index).kind == model::TrackKind::kThread && kinds_ != 0)
        read.nesting = MeasureNesting(read.block, kinds_);
      size_t bytes = read.block.events.size() * sizeof(model::Event);
      for (const std::string& args : read.block.args) bytes += args.size();
      bytes_ += bytes;
    }
  }

  // Once every Read has returned.
  std::vector<ReadBlock> Take() {
    blocks_.resize(std::min(blocks_.size(), taken_.load()));
    return std::move(blocks_);
  }

 private:
  static constexpr size_t kMostBlocks = 256;
  static constexpr size_t kMostBytes = size_t{6} << 20;

  store::Trace& trace_;
  size_t first_;
  model::KindSet kinds_;
  std::vector<ReadBlock> blocks_;
  std::atomic<size_t> taken_ = 0;
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  count += other.count;
  total += other.total;
  self += other.self;
  backward += other.backward;
  device += other.device;
  device_total += other.device_total;
  flops += other.flops;
  running += other.running;
  with_gil += other.with_gil;
  memory.allocated += other.memory.allocated;
  memory.at_peak += other.memory.at_peak;
  memory.at_end += other.memory.at_end;
  return *this;
}

std::vector<std::string> SortNames() {
  std::vector<std::string> names;
  names.reserve(kSorts.size());
  for (const Sort& sort : kSorts) names.emplace_back(sort.name);
  return names;
}

void SortRows(Summary& summary, std::string_view by) {
  for (const Sort& sort : kSorts) {
    if (sort.name != by) continue;
    std::stable_sort(summary.rows.begin(), summary.rows.end(), [&](const auto& a, const auto& b) {
      return sort.figure(a.totals) > sort.figure(b.totals);
    });
  }
}

absl::StatusOr<Summary> Summarize(std::span<store::Trace> traces, GroupBy group_by,
                                  const Progress& progress, const ForEach& for_each) {
  uint64_t blocks = 0;
  for (const store::Trace& trace : traces) blocks += trace.blocks().size();
  uint64_t done = 0;
  Summary summary;
  RowsByLabel rows;
  for (store::Trace& trace : traces) {
    Totaller totaller(trace, group_by, summary);
    std::vector<ReadBlock> batch;
    for (size_t first = 0; first < trace.blocks().size();) {
      Batch next(trace, first + batch.size(), totaller.kinds());
      // One thread adds this batch up, and then helps the others to read the next.
      const auto work = [&](size_t task) {
        for (size_t i = 0; task == 0 && i < batch.size(); ++i)
          totaller.AddBlock(first + i, batch[i]);
        next.Read();
      };
      first + batch.size()<trace.blocks().size() && trace.blocks().size()> kMostThreads
          ? for_each(kMostThreads, work)
          : work(0);
      first += batch.size();
      if (progress && !batch.empty()) progress(done += batch.size(), blocks);
      batch = next.Take();
    }
    totaller.Finish(rows);
    RETURN_IF_ERROR(trace.status());
  }
  for (auto& [label, row] : rows) summary.rows.push_back(std::move(row));
  SortRows(summary, "time");
  return summary;
}

}  // namespace tracerd::analysis
