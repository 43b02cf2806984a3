#include "trace/job/survey.h"

#include <set>

#include "base/statistics.h"
#include "trace/analysis/collectives.h"
#include "trace/analysis/serving/records.h"
#include "trace/analysis/steps.h"
#include "trace/job/gpu_clocks.h"
#include "trace/job/ranks/collective_matching.h"
#include "trace/job/request_tally.h"
#include "trace/job/step_kinds.h"
#include "trace/job/step_traits.h"
#include "trace/job/updates.h"
#include "trace/store/read_ahead.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxCompilations = 4096;
constexpr size_t kMaxCompilerReasons = 256;
constexpr uint64_t kFewestTrivialOps = 20;
constexpr uint64_t kFewestViews = 100;
constexpr uint64_t kFewestSamples = 20;
constexpr int64_t kLongCall = 200'000;

void ListSteps(const analysis::Steps& found, StepModel& model) {
  for (const analysis::StepRange& range : found.ranges)
    static_cast<analysis::StepRange&>(model.steps.emplace_back()) = range;
  model.has_steps = !model.steps.empty();
  model.rule_name = found.RuleName();
  model.idle_time = found.idle_time;
  if (!model.has_steps)
    static_cast<Interval&>(model.steps.emplace_back()) = {-model::kMaxTime, model::kMaxTime};
}

// Counts the calls of compiled graphs, and what getting into and out of them takes. It is given one
// thread's ops, in order.
class GraphCounter {
 public:
  void Add(const model::Event& op, model::Meaning meaning, bool is_backward, Observations& seen) {
    if (op.start < work_end_ || op.Has(model::Event::kContinues)) return;
    if (!meaning.Has(model::Meaning::kCompiledRegion)) {
      if (op.start >= outer_end_) return;
      work_end_ = op.end;
      seen.time_around_graphs -= op.end - op.start;
      return;
    }
    if (op.start >= outer_end_) seen.time_around_graphs += op.end - op.start;
    outer_end_ = std::max(outer_end_, op.end);
    // One inside the last takes its place.
    if (op.start >= last_end_ && !is_backward) ++seen.compiled_graphs;
    last_end_ = op.end;
  }

 private:
  int64_t outer_end_ = -model::kMaxTime;
  int64_t last_end_ = -model::kMaxTime;
  int64_t work_end_ = -model::kMaxTime;
};

// Notes what a process recorded, and marks what later passes cannot tell from one block.
class Observer {
 public:
  Observer(Reader& reader, RankProfile& profile)
      : reader_(reader),
        trace_(reader.trace()),
        profile_(profile),
        marks_(reader.marks(profile.process)),
        loop_{profile.steps.front().is_start_up && profile.steps.size() > 1
                  ? profile.steps.front().end
                  : profile.steps.front().start,
              profile.steps.back().end} {}

  void AddThread(const model::EventBlock& block) {
    LayoutFinder layouts;
    GraphCounter graphs;
    int64_t layout_end = -model::kMaxTime;
    int64_t compile_end = -model::kMaxTime;
    int64_t backward_end = -model::kMaxTime;
    uint64_t spans = 0;
    for (const model::Event& event : block.events) {
      profile_.has_memory |= event.kind == model::EventKind::kMemory;
      const model::Meaning meaning = trace_.MeaningOf(event);
      marks_.has_gc_spans |= meaning.role == model::Role::kGarbageCollection;
      if (meaning.role == model::Role::kGraphBreak) AddReason(event, profile_.graph_breaks);
      if (meaning.role == model::Role::kGuardFailure) AddReason(event, profile_.failed_guards);
      if (!model::IsHostSpan(event.kind)) continue;
      ++spans;
      if (meaning.Is(model::Role::kStep, model::Role::kCollective)) continue;
      Cover(event);
      if (meaning.role == model::Role::kCompile && event.start >= compile_end) {
        compile_end = event.end;
        AddCompilation(event, meaning);
      }
      if (event.kind != model::EventKind::kOp) {
        profile_.is_foreign |=
            trace_.info().imported && model::Args(block.args[event.args]).extras().Named("cat");
        continue;
      }
      ++profile_.ops;
      profile_.has_stacks |= event.stack != 0;
      if (meaning.role == model::Role::kBackward) backward_end = std::max(backward_end, event.end);
      AddIfInLoop(event, meaning, event.start < backward_end, graphs);
      if (layouts.IsLayout(event, meaning.role)) layout_end = std::max(layout_end, event.end);
      if (event.start < layout_end) marks_.layout_ops.Insert(event.id);
      if (meaning.role == model::Role::kView) views_[event.name].Add(event.end - event.start);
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

  void AddCalls(const model::EventBlock& block) {
    for (const model::Event& call : block.events) {
      if (call.value != 0 && call.end - call.start >= kLongCall)
        marks_.long_calls[call.value] = call.end;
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
    marks_.op_lines = reader_.stacks().FindOpLines(ops_by_stack_);
    if (trivial_.seen() >= kFewestTrivialOps) profile_.trivial_op = Median(trivial_.items());
    for (const auto& [name, times] : views_) {
      if (times.seen() >= kFewestViews)
        profile_.views[trace_.strings()[name]] = Median(times.items());
    }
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

  void AddIfInLoop(const model::Event& op, model::Meaning meaning, bool is_backward,
                   GraphCounter& graphs) {
    if (op.start < loop_.start || op.start >= loop_.end) return;
    if (op.stack != 0) ++ops_by_stack_[op.stack];
    if (is_backward && meaning.Has(model::Meaning::kChecksForNan))
      profile_.nan_check_time += op.end - op.start;
    graphs.Add(op, meaning, is_backward, profile_);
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

  void AddReason(const model::Event& instant, std::vector<CompilerReason>& reasons) {
    const Place place = reader_.PlaceOf(reader_.LineOf(instant.stack));
    const std::string_view text = model::CompilerReasonOf(trace_.strings()[instant.name]);
    const std::string family = model::RequestFamily(text);
    const auto same = std::ranges::find_if(reasons, [&](const CompilerReason& each) {
      return each.place == place && model::RequestFamily(each.text) == family;
    });
    if (same != reasons.end()) {
      ++same->count;
    } else if (reasons.size() < kMaxCompilerReasons) {
      reasons.push_back({std::string(text), place, 1});
    }
  }

  Reader& reader_;
  store::Trace& trace_;
  RankProfile& profile_;
  Reader::Marks& marks_;
  Interval loop_;  // the steps, without start-up
  absl::flat_hash_map<model::FrameId, uint64_t> ops_by_stack_;
  Interval work_{model::kMaxTime, -model::kMaxTime};
  std::map<uint32_t, uint64_t> spans_;  // by track
  Reservoir<int64_t, 4096> trivial_;
  absl::flat_hash_map<model::StringId, Reservoir<int64_t, 1024>> views_;
};

// What the main thread was sampled in, after the imports with which a program begins.
std::optional<Interval> FindSampledWork(Reader& reader, RankProfile& profile) {
  const auto threads = reader.SamplesOf(profile.process);
  // The oldest thread is the first to be sampled.
  const auto main = profile.tid.empty()
                        ? std::ranges::min_element(
                              *threads, {}, [](const auto& each) { return each.second.track; })
                        : threads->find(profile.tid);
  if (main == threads->end()) return std::nullopt;
  const std::vector<analysis::Sample>& samples = main->second.samples;
  size_t first = 0;
  int64_t lead = 0;  // of imports over all else
  int64_t most = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    lead +=
        reader.stacks()[samples[i].stack].Imports() ? samples[i].length() : -samples[i].length();
    if (lead > most) first = i + 1;
    most = std::max(most, lead);
  }
  uint64_t count = 0;
  for (const analysis::Sample& sample : std::span(samples).subspan(first)) count += sample.count;
  if (count < kFewestSamples) return std::nullopt;
  profile.tid = main->first;
  return Interval{samples[first].start, samples.back().end};
}

// An engine packs its sequences into one, so only it can say which steps only decode.
std::vector<StepTraits> WithEngineTokens(store::Trace& trace, const RankProfile& profile,
                                         std::vector<StepTraits> traits) {
  const auto has_batches = [&](size_t block) {
    return model::RoleOfTrack(trace.TrackOf(block)) == model::Role::kBatch;
  };
  if (std::ranges::none_of(trace.BlocksOf(profile.process), has_batches)) return traits;
  for (const analysis::BatchRecord& batch :
       analysis::ReadServingRecords(trace, profile.process).batches) {
    const Step* step = profile.StepAt(batch.start + batch.length() / 2);
    if (step == nullptr || batch.members.empty() || batch.members.front().tokens == 0) continue;
    traits[step - profile.steps.data()].tokens =
        std::ranges::any_of(batch.members, &model::BatchMember::prefills)
            ? StepTraits::Tokens::kMany
            : StepTraits::Tokens::kOne;
  }
  return traits;
}

// Such as a DataLoader's worker, whose spans are no requests, or a launcher.
void DropHelpers(std::vector<RankProfile>& profiles, const store::Trace& trace) {
  const auto leads = [](const RankProfile& profile) {
    return profile.has_steps || profile.gpu || !profile.collectives.empty();
  };
  const auto is_only_sampled = [&](const RankProfile& profile) {
    return !leads(profile) && !profile.has_spans;
  };
  if (!std::ranges::all_of(profiles, is_only_sampled)) std::erase_if(profiles, is_only_sampled);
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
    profile.has_samples |= kind == model::TrackKind::kSamples;
    if (kind == model::TrackKind::kCounters) clocks.Add(trace.ReadEvents(index));
    if (kind == model::TrackKind::kCalls) observer.AddCalls(*store::ReadShared(trace, index));
    if (kind == model::TrackKind::kOther) observer.AddOthers(index);
    if (kind != model::TrackKind::kThread && kind != model::TrackKind::kStream) continue;
    const store::SharedBlock shared = store::ReadShared(trace, index);
    const model::EventBlock& block = *shared;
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

  Interval work = observer.Finish();
  profile.has_spans = work.start <= work.end;
  if (!profile.has_steps && !profile.gpu && profile.has_samples) {
    const Interval sampled = FindSampledWork(reader, profile).value_or(work);
    work = {std::min(work.start, sampled.start), std::max(work.end, sampled.end)};
  }
  if (!profile.has_steps && work.start > work.end) profile.steps.clear();
  if (profile.steps.empty()) return profile;
  if (!profile.has_steps) static_cast<Interval&>(profile.steps.front()) = work;
  profile.recorded_from = std::min(work.start, profile.steps.front().start);
  profile.trains = traits.trains();
  reader.marks(process).backward_tracks = updates.BackwardTracks();
  profile.updates = updates.Finish();
  clocks.Finish(profile);
  ListCollectives(reader, collectives.Finish(), profile);
  SortSteps(profile, WithEngineTokens(trace, profile, traits.traits()), traits.span_names());
  // A server's steps are its module calls, and hold the time between requests.
  if (!profile.trains)
    profile.requests = requests.Finish(profile.has_steps && steps.rule != StepRule::kModule);
  return profile;
}

std::vector<RankProfile> FindRanks(std::deque<Reader>& readers, const ForEach& for_each) {
  std::vector<std::vector<RankProfile>> by_trace(readers.size());
  for_each(readers.size(), [&](size_t index) {
    Reader& reader = readers[index];
    if (reader.trace().info().is_dump) return;
    for (uint32_t process = 0; process < reader.trace().processes().size(); ++process) {
      RankProfile profile;
      // With several traces, each core has one of its own.
      store::WithReadAhead(reader.trace(), readers.size() == 1 ? for_each : OneByOne,
                           [&] { profile = Survey(reader, process); });
      if (!profile.steps.empty()) by_trace[index].push_back(std::move(profile));
    }
    reader.correlator().Forget();
    DropHelpers(by_trace[index], reader.trace());
  });
  std::vector<RankProfile> all;
  for (std::vector<RankProfile>& some : by_trace) std::ranges::move(some, std::back_inserter(all));
  std::stable_sort(all.begin(), all.end(),
                   [](const RankProfile& a, const RankProfile& b) { return a.rank < b.rank; });
  return all;
}

}  // namespace tracerd::job
