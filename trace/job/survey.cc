#include "trace/job/survey.h"

#include <set>

#include "base/statistics.h"
#include "trace/analysis/collectives.h"
#include "trace/analysis/steps.h"
#include "trace/job/collective_matching.h"
#include "trace/job/gpu_clocks.h"
#include "trace/job/request_tally.h"
#include "trace/job/step_kinds.h"
#include "trace/job/step_traits.h"
#include "trace/job/updates.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxCompilations = 4096;
constexpr uint64_t kFewestTrivialOps = 20;

void ListSteps(const analysis::Steps& found, StepModel& model) {
  for (const analysis::StepRange& range : found.ranges)
    static_cast<analysis::StepRange&>(model.steps.emplace_back()) = range;
  model.has_steps = !model.steps.empty();
  model.rule_name = found.RuleName();
  model.idle_time = found.idle_time;
  if (!model.has_steps)
    static_cast<Interval&>(model.steps.emplace_back()) = {-model::kMaxTime, model::kMaxTime};
}

// Notes what a process recorded, and marks what later passes cannot tell from one block.
class Observer {
 public:
  Observer(Reader& reader, RankProfile& profile)
      : reader_(reader),
        trace_(reader.trace()),
        profile_(profile),
        marks_(reader.marks(profile.process)) {}

  void AddThread(const model::EventBlock& block) {
    LayoutFinder layouts;
    int64_t layout_end = -model::kMaxTime;
    int64_t compile_end = -model::kMaxTime;
    uint64_t spans = 0;
    for (const model::Event& event : block.events) {
      profile_.has_memory |= event.kind == model::EventKind::kMemory;
      const model::Meaning meaning = trace_.MeaningOf(event);
      marks_.has_gc_spans |= meaning.role == model::Role::kGarbageCollection;
      if (!model::IsHostSpan(event.kind)) continue;
      ++spans;
      if (meaning.Is(model::Role::kStep, model::Role::kCollective)) continue;
      Cover(event);
      if (meaning.role == model::Role::kCompile && event.start >= compile_end) {
        compile_end = event.end;
        AddCompilation(event, meaning);
      }
      if (event.kind != model::EventKind::kOp) continue;
      ++profile_.ops;
      profile_.has_stacks |= event.stack != 0;
      if (layouts.IsLayout(event, meaning.role)) layout_end = std::max(layout_end, event.end);
      if (event.start < layout_end) marks_.layout_ops.Insert(event.id);
      if (meaning.Has(model::Meaning::kTrivial)) trivial_.Add(event.end - event.start);
    }
    spans_[block.track] += spans;
  }

  void AddStream(const model::EventBlock& block) {
    for (const model::Event& work : block.events) {
      if (!model::IsDeviceWork(work.kind)) continue;
      Cover(work);
      if (!profile_.gpu) profile_.gpu.emplace();
      if (trace_.MeaningOf(work).Has(model::Meaning::kPageable))
        marks_.pageable_copies.Insert(work.value);
    }
  }

  // torch.profiler gives garbage collections a category of their own in some versions.
  void AddOthers(size_t block) {
    if (model::RoleOfTrack(trace_.TrackOf(block)) != model::Role::kNone) return;
    for (const model::Event& event : trace_.ReadEvents(block).events)
      marks_.has_gc_spans |= trace_.MeaningOf(event).role == model::Role::kGarbageCollection;
  }

  // Returns from when to when the process worked.
  Interval Finish() {
    if (trivial_.seen() >= kFewestTrivialOps) profile_.trivial_op = Median(trivial_.items());
    const auto busiest =
        std::ranges::max_element(spans_, {}, [](auto each) { return each.second; });
    if (profile_.tid.empty() && busiest != spans_.end())
      profile_.tid = trace_.tracks()[busiest->first].tid;
    return work_;
  }

 private:
  void Cover(const model::Event& event) {
    work_ = {std::min(work_.start, event.start), std::max(work_.end, event.end)};
  }

  void AddCompilation(const model::Event& event, model::Meaning meaning) {
    if (event.Has(model::Event::kContinues) || profile_.compilations.size() == kMaxCompilations)
      return;
    // torch.profiler does not say which it is, but a first compilation is in the first step.
    const bool is_again =
        meaning.Has(model::Meaning::kAgain) ||
        (!meaning.Has(model::Meaning::kFirstTime) && event.start >= profile_.steps.front().end);
    profile_.compilations.push_back(
        {{event.start, event.end}, is_again, reader_.PlaceOf(reader_.LineOf(event.stack))});
  }

  Reader& reader_;
  store::Trace& trace_;
  RankProfile& profile_;
  Reader::Marks& marks_;
  Interval work_{model::kMaxTime, -model::kMaxTime};
  std::map<uint32_t, uint64_t> spans_;  // by track
  Reservoir<int64_t, 4096> trivial_;
};

// Such as a DataLoader's worker, whose spans are no requests, or a launcher.
void DropHelpers(std::vector<RankProfile>& profiles, const store::Trace& trace) {
  const auto leads = [](const RankProfile& profile) {
    return profile.has_steps || profile.gpu || !profile.collectives.empty();
  };
  std::set<int64_t> pids;
  std::set<int64_t> stepping;
  bool has_leader = false;
  for (const RankProfile& profile : profiles) {
    pids.insert(profile.pid);
    if (profile.has_steps) stepping.insert(profile.pid);
    has_leader |= leads(profile) || !profile.requests.empty();
  }
  std::erase_if(profiles, [&](const RankProfile& profile) {
    const int64_t parent = trace.processes()[profile.process].parent_pid;
    if (leads(profile)) return false;
    if (!profile.requests.empty()) return stepping.contains(parent);
    return has_leader || (parent != 0 && pids.contains(parent));
  });
}

}  // namespace

RankProfile Survey(Reader& reader, uint32_t process) {
  store::Trace& trace = reader.trace();
  const analysis::Steps steps = analysis::FindSteps(trace, process);
  RankProfile profile;
  profile.reader = &reader;
  profile.process = process;
  profile.pid = trace.processes()[process].pid;
  profile.rank = trace.processes()[process].rank;
  profile.tid = steps.tid;
  ListSteps(steps, profile);

  Observer observer(reader, profile);
  TraitFinder traits(reader, profile);
  UpdateFinder updates(trace);
  RequestTally requests(trace);
  GpuClockTally clocks(trace);
  analysis::CollectiveIndexer collectives(trace, reader.correlator());
  for (const size_t index : trace.BlocksOf(process)) {
    const model::TrackKind kind = trace.TrackOf(index).kind;
    if (kind == model::TrackKind::kCounters) clocks.Add(trace.ReadEvents(index));
    if (kind == model::TrackKind::kOther) observer.AddOthers(index);
    if (kind != model::TrackKind::kThread && kind != model::TrackKind::kStream) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    collectives.Add(block);
    if (kind == model::TrackKind::kStream) {
      observer.AddStream(block);
      continue;
    }
    observer.AddThread(block);
    traits.Add(block);
    updates.Add(block);
    requests.Add(block);
  }

  const Interval work = observer.Finish();
  if (!profile.has_steps && work.start > work.end) profile.steps.clear();
  if (profile.steps.empty()) return profile;
  if (!profile.has_steps) static_cast<Interval&>(profile.steps.front()) = work;
  profile.recorded_from = std::min(work.start, profile.steps.front().start);
  profile.trains = traits.trains();
  reader.marks(process).backward_tracks = updates.BackwardTracks();
  profile.updates = updates.Finish();
  clocks.Finish(profile);
  ListCollectives(reader, collectives.Finish(), profile);
  SortSteps(profile, traits.traits(), traits.span_names());
  // A server's steps are its module calls, and hold the time between requests.
  if (!profile.trains)
    profile.requests = requests.Finish(profile.has_steps && steps.rule != StepRule::kModule);
  return profile;
}

std::vector<RankProfile> FindRanks(std::span<store::Trace> traces, std::deque<Reader>& readers) {
  std::vector<RankProfile> all;
  for (store::Trace& trace : traces) {
    Reader& reader = readers.emplace_back(trace);
    std::vector<RankProfile> profiles;
    for (uint32_t process = 0; process < trace.processes().size(); ++process) {
      RankProfile profile = Survey(reader, process);
      if (!profile.steps.empty()) profiles.push_back(std::move(profile));
    }
    reader.correlator().Forget();
    DropHelpers(profiles, trace);
    std::move(profiles.begin(), profiles.end(), std::back_inserter(all));
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const RankProfile& a, const RankProfile& b) { return a.rank < b.rank; });
  return all;
}

}  // namespace tracerd::job
