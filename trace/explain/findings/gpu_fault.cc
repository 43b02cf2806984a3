// An Xid or an ECC error. One that can stop a job goes ahead of the death or hang that follows it.
#include "trace/explain/finders.h"
#include "trace/explain/last_moments.h"
#include "trace/explain/wording.h"
#include "trace/model/failures/gpu_faults.h"

namespace tracerd::explain {
namespace {

using Blame = model::GpuFault::Blame;

constexpr size_t kMostListed = 8;
// A job that took this many steps after a fault has outlived it.
constexpr int64_t kStepsOfRecovery = 3;

struct Seen {
  model::GpuFault fault;
  int64_t time = 0;
  std::string gpu;
  std::string uuid;
  store::Trace* trace = nullptr;
  uint32_t process = 0;

  const model::Process& who() const { return trace->processes()[process]; }
  std::string Describe() const {
    return fmt::format("{} of {} reported {}", gpu, analysis::WhoItIs(who()), fault.Describe());
  }
};

void AddFaults(store::Trace& trace, std::vector<Seen>& faults) {
  for (size_t index = 0; index < trace.blocks().size(); ++index) {
    const model::Track& track = trace.TrackOf(index);
    if (track.owner != model::Owner::kDevice) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (const model::Event& event : block.events) {
      if (trace.MeaningOf(event).role != model::Role::kGpuFault) continue;
      const model::Args args(block.args[event.args]);
      faults.push_back({model::GpuFault::Of(args), event.start, track.tid,
                        std::string(model::GpuFault::UuidOf(args)), &trace, track.process});
    }
  }
}

bool WasOutlived(const Seen& seen) {
  const std::vector<analysis::StepRange> steps =
      analysis::FindSteps(*seen.trace, seen.process).ranges;
  return std::ranges::count_if(steps, [&](const analysis::StepRange& step) {
           return step.start > seen.time;
         }) >= kStepsOfRecovery;
}

const char* AdviceFor(Blame blame) {
  if (blame == Blame::kHarmless) return "if it goes on, tell the machine's operator";
  return blame == Blame::kProgram
             ? "this is usually a kernel's bug; run the job with CUDA_LAUNCH_BLOCKING=1, or under "
               "compute-sanitizer"
             : "this is usually the machine's fault; move the job off that host, and give its "
               "operator `nvidia-bug-report.sh`'s output";
}

}  // namespace

void FindGpuFault(const job::Job& job, Findings& findings) {
  std::vector<Seen> faults;
  for (store::Trace* trace : job.traces) AddFaults(*trace, faults);
  if (faults.empty()) return;
  const std::vector<LastMoments> ends = FindLastMoments(job);
  const auto has_died = [&](const Seen& seen) {
    return std::ranges::any_of(ends, [&](const LastMoments& last) {
      return last.trace == seen.trace && last.index == seen.process && last.HasDied();
    });
  };
  // Every process on the GPU has the fault, and the one that died of it is the one to name.
  std::ranges::stable_sort(faults, {}, [&](const Seen& seen) {
    return std::tuple(seen.fault.blame() == Blame::kHarmless, !has_died(seen), seen.time);
  });
  const Seen& first = faults.front();
  const auto fatal = std::ranges::find_if(findings, &Finding::IsFatal);
  const bool is_grave = first.fault.blame() != Blame::kHarmless;
  const bool is_cause = is_grave && fatal != findings.end() && !WasOutlived(first);

  Finding finding;
  finding.kind = "gpu_fault";
  finding.urgency = is_cause ? Urgency::kDeath : is_grave ? Urgency::kGrowth : Urgency::kCost;
  finding.rank = first.who().rank;
  finding.pid = first.who().pid;
  finding.count = faults.size();
  finding.text = first.Describe() + (is_cause ? "; then " + fatal->text : "");
  if (is_cause) finding.place = fatal->place;
  finding.evidence.push_back(fmt::format("it is {} on {}, and that was {} before the trace's end",
                                         first.uuid, first.trace->HostOf(first.who()),
                                         FormatDuration(first.trace->info().end - first.time)));
  for (const Seen& other : std::span(faults).subspan(1, std::min(faults.size() - 1, kMostListed)))
    finding.evidence.push_back(other.Describe());
  finding.advice = AdviceFor(first.fault.blame());
  findings.insert(findings.begin(), std::move(finding));
}

}  // namespace tracerd::explain
