#include "trace/query/tables.h"

#include <bit>

#include "base/id_set.h"
#include "trace/analysis/memory.h"
#include "trace/analysis/nesting.h"
#include "trace/model/args_json.h"
#include "trace/model/kineto_numbers.h"
#include "trace/model/origin_text.h"
#include "trace/query/collectives.h"
#include "trace/query/kernel_statistics.h"
#include "trace/query/recording_tables.h"
#include "trace/query/requests.h"
#include "trace/query/row_writer.h"
#include "trace/query/steps.h"

namespace tracerd::query {
namespace {

using enum model::TrackKind;

// Ops and spans take time from one another, and so do Python and module calls.
class SelfTimes {
 public:
  void Measure(const model::EventBlock& block) {
    spans_ = analysis::MeasureNesting(block,
                                      model::SetOf(model::EventKind::kOp, model::EventKind::kSpan));
    calls_ = analysis::MeasureNesting(
        block, model::SetOf(model::EventKind::kPython, model::EventKind::kModule));
  }
  int32_t OpAround(size_t row) const { return spans_[row].op; }

  // Call for each span of each of a thread's blocks. Its last copy gets the sum.
  int64_t Of(const model::Event& span, uint32_t track, size_t row) {
    const bool is_call = model::IsPythonCall(span.kind);
    int64_t self = (is_call ? calls_ : spans_)[row].self;
    const std::tuple key(track, is_call, span.id);
    if (const auto earlier = carried_.extract(key)) self += earlier.mapped();
    if (span.Has(model::Event::kContinues)) carried_[key] = self;
    return self;
  }

 private:
  std::vector<analysis::Nesting> spans_;
  std::vector<analysis::Nesting> calls_;
  std::map<std::tuple<uint32_t, bool, uint64_t>, int64_t> carried_;
};

Cell ValueOf(const model::Event& event) {
  if (event.kind == model::EventKind::kCounter) return std::bit_cast<double>(event.value);
  return event.kind == model::EventKind::kMemory ? Cell(static_cast<double>(event.bytes()))
                                                 : Cell();
}

// What a link would say of an event that lies on a thread.
model::Link LinkOnThread(const model::EventBlock& block, size_t row, int32_t op_row) {
  const model::Event& event = block.events[row];
  const model::Event* op = op_row >= 0 ? &block.events[op_row] : nullptr;
  model::Link link;
  if (event.kind == model::EventKind::kOp || event.kind == model::EventKind::kMemory ||
      event.kind == model::EventKind::kInstant) {
    link.stack = event.stack;
  }
  link.module = event.module;
  if (op != nullptr) {
    link.flags = model::Link::kHasOp;
    link.op_id = op->id;
    link.op_name = op->name;
    link.forward = op->link;
    if (link.stack == 0) link.stack = op->stack;
    if (link.module == 0) link.module = op->module;
  }
  if (event.kind == model::EventKind::kOp) link.forward = event.link;
  return link;
}

void FillEvents(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  SelfTimes self_times;
  const auto add = [&](const model::Track& track, const model::EventBlock& block, size_t index) {
    const bool is_thread = track.kind == kThread || track.kind == kCounters;
    if (is_thread) self_times.Measure(block);
    // A call is its own launch, so the correlator finds its op too.
    const std::vector<model::Link> links =
        is_thread ? std::vector<model::Link>() : rows.LinksOf(block, index);
    for (size_t i = 0; i < block.events.size(); ++i) {
      const model::Event& event = block.events[i];
      const bool has_self = is_thread && model::IsThreadSpan(event.kind);
      const Cell self = has_self ? Microseconds(self_times.Of(event, block.track, i)) : Cell();
      if (event.Has(model::Event::kContinues) || event.kind == model::EventKind::kGap) continue;
      const model::Link link =
          is_thread ? LinkOnThread(block, i, self_times.OpAround(i)) : links[i];
      const model::Args args(block.args[event.args]);
      const std::string_view category = args.extras().Named("cat").text();
      const model::Role role = trace.MeaningOf(event).role;
      rows.Begin(track.process)
          .Add({std::string_view(track.tid), model::KindName(event.kind),
                TextOrNull(is_thread ? category : track.category), rows.Name(event.name)})
          .AddTimes(event, link)
          .Add({self, IdOrNull(model::IsHostSpan(event.kind) ? event.id : 0)})
          .AddOrigin(link)
          .Add({IdOrNull(is_thread ? 0 : event.value), ValueOf(event)})
          .AddArgs(args)
          .Add({TextOrNull(
              model::RoleName(role != model::Role::kNone ? role : model::RoleOfTrack(track)))})
          .End();
    }
  };
  rows.ForEachBlock({kThread, kCalls, kStream, kOther, kCounters}, add);
}

void FillLaunches(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  std::vector<IdSet> launched(trace.processes().size());
  rows.ForEachBlock({kStream},
                    [&](const model::Track& track, const model::EventBlock& block, size_t) {
                      for (const model::Event& work : block.events)
                        launched[track.process].Insert(work.value);
                    });
  rows.ForEachBlock({kCalls},
                    [&](const model::Track& track, const model::EventBlock& block, size_t index) {
                      const std::vector<model::Link> links = rows.LinksOf(block, index);
                      for (size_t i = 0; i < links.size(); ++i) {
                        const model::Event& call = block.events[i];
                        if (call.value == 0 || !launched[track.process].Contains(call.value))
                          continue;
                        rows.Begin(track.process)
                            .Add({std::string_view(track.tid), rows.Name(call.name)})
                            .AddTimes(call)
                            .AddOrigin(links[i])
                            .Add({IdOrNull(call.value)})
                            .End();
                      }
                    });
}

void FillKernels(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  rows.ForEachBlock(
      {kStream}, [&](const model::Track& track, const model::EventBlock& block, size_t index) {
        const std::vector<model::Link> links = rows.LinksOf(block, index);
        for (size_t i = 0; i < links.size(); ++i) {
          const model::Event& work = block.events[i];
          const model::Link& link = links[i];
          const model::Args args(block.args[work.args]);
          const auto number = [&](model::Key key, std::string_view otherwise) {
            const model::Value own = args[key];
            return NumberOrNull(own ? own.integer() : model::kineto::ToNumber<int64_t>(otherwise));
          };
          rows.Begin(track.process)
              .Add({number(model::Key::kDevice, track.pid), number(model::Key::kStream, track.tid),
                    model::KindName(work.kind), rows.Name(work.name)})
              .AddTimes(work, link)
              .AddOrigin(link)
              .Add({link.Has(model::Link::kHasSpan) ? rows.Name(link.span_name) : Cell(),
                    IdOrNull(work.value),
                    link.Has(model::Link::kHasLaunch) ? Microseconds(work.start - link.launch_start)
                                                      : Cell(),
                    NumberOrNull(args[model::Key::kBytes].integer()),
                    TextOrNull(model::JsonOf(args[model::Key::kGrid])),
                    TextOrNull(model::JsonOf(args[model::Key::kBlock]))})
              .AddArgs(args)
              .End();
        }
      });
}

void FillAllocations(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  rows.ForEachBlock(
      {kThread}, [&](const model::Track& track, const model::EventBlock& block, size_t) {
        const std::vector<analysis::Nesting> nesting =
            analysis::MeasureNesting(block, model::SetOf(model::EventKind::kOp));
        for (size_t i = 0; i < nesting.size(); ++i) {
          const model::Event& event = block.events[i];
          if (event.kind != model::EventKind::kMemory) continue;
          const std::string device = analysis::DeviceOfMemory(block.args[event.args]);
          rows.Begin(track.process)
              .Add({std::string_view(track.tid), std::string_view(device)})
              .AddTimes(event)
              .AddOrigin(LinkOnThread(block, i, nesting[i].op))
              .Add({static_cast<int64_t>(event.value), event.bytes(), event.allocated()})
              .End();
        }
      });
}

void FillProcesses(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  for (uint32_t index = 0; index < trace.processes().size(); ++index) {
    const model::Process& process = trace.processes()[index];
    rows.Begin(index)
        .Add({TextOrNull(trace.HostOf(process)), TextOrNull(process.job),
              TextOrNull(process.command), NumberOrNull(process.world_size),
              NumberOrNull(process.exit_code), NumberOrNull(process.exit_signal),
              static_cast<int64_t>(process.LostEvents()), TextOrNull(process.worker)})
        .End();
  }
}

void FillSamples(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  const analysis::OriginFinder origins(trace, rows.correlator());
  const std::vector<model::FrameId> lines =
      model::NearestFrames(trace.frames(), model::FrameRole::kUser);
  rows.ForEachBlock(
      {kSamples}, [&](const model::Track& track, const model::EventBlock& block, size_t) {
        for (const model::Event& run : block.events) {
          std::string stack;
          for (model::FrameId id = run.stack; id != 0; id = trace.frames()[id].caller) {
            const std::string& function = trace.strings()[trace.frames()[id].function];
            stack += (stack.empty() ? "" : ";") + function + " (" + origins.LineName(id) + ")";
          }
          const std::string line = origins.LineName(lines[run.stack]);
          const model::Args args(block.args[run.args]);
          rows.Begin(track.process)
              .Add({std::string_view(track.tid)})
              .AddTimes(run)
              .Add({static_cast<int64_t>(run.value), rows.Name(run.name),
                    int64_t{run.Has(model::Event::kHoldsGil) ? 1 : 0},
                    TextOrNull(trace.strings()[trace.frames()[lines[run.stack]].function]),
                    TextOrNull(line), std::string_view(stack),
                    TextOrNull(args[model::Key::kWaitsFor].text()),
                    args[model::Key::kRunTime].integer().value_or(0),
                    args[model::Key::kCoreWait].integer().value_or(0)})
              .End();
        }
      });
}

}  // namespace

std::span<const TableDefinition> TableDefinitions() {
  const std::string process = kProcessColumns;
  static const std::array kTables = {
      TableDefinition{"events",
                      process + "tid TEXT, kind TEXT, category TEXT, name TEXT, " + kTimeColumns +
                          "self_us REAL, id INTEGER, " + kOriginColumns +
                          "correlation INTEGER, value REAL, args TEXT, role TEXT",
                      FillEvents},
      TableDefinition{
          "launches",
          process + "tid TEXT, name TEXT, " + kTimeColumns + kOriginColumns + "correlation INTEGER",
          FillLaunches},
      TableDefinition{"kernels",
                      process + "device INTEGER, stream INTEGER, kind TEXT, name TEXT, " +
                          kTimeColumns + kOriginColumns +
                          "span TEXT, correlation INTEGER, delay_us REAL, bytes INTEGER, "
                          "grid TEXT, block TEXT, args TEXT",
                      FillKernels},
      TableDefinition{"allocations",
                      process + "tid TEXT, device TEXT, " + kTimeColumns + kOriginColumns +
                          "address INTEGER, bytes INTEGER, allocated INTEGER",
                      FillAllocations},
      StepsTable(),
      RequestsTable(),
      KernelStatisticsTable(),
      CollectivesTable(),
      TableDefinition{
          "samples",
          process + "tid TEXT, " + kTimeColumns +
              "count INTEGER, state TEXT, gil INTEGER, function TEXT, line TEXT, stack TEXT, "
              "waits_for TEXT, ran_us INTEGER, core_wait_us INTEGER",
          FillSamples},
      TableDefinition{"processes",
                      process + "host TEXT, job TEXT, command TEXT, world_size INTEGER, "
                                "exit_code INTEGER, exit_signal INTEGER, lost INTEGER, worker TEXT",
                      FillProcesses},
      CountersTable(),
      CoverageTable(),
  };
  return kTables;
}

}  // namespace tracerd::query
