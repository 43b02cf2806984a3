#include "trace/job/survey.h"

#include <absl/strings/numbers.h>

#include <bit>
#include <set>

#include "trace/analysis/step_ranges.h"
#include "trace/job/collective_matching.h"
#include "trace/job/idle_time.h"
#include "trace/job/request_tally.h"
#include "trace/job/step_kinds.h"
#include "trace/model/args.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxCollectives = size_t{1} << 17;
constexpr size_t kMaxCompilations = 4096;
// NVML's power cap, hardware slowdown, two thermal slowdowns and power brake.
constexpr uint64_t kThrottleBits = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;

uint32_t HashOf(std::string_view text) { return std::hash<std::string_view>()(text); }

// For each frame, the user's line that called the outermost module, or 0.
std::vector<model::FrameId> FindEntries(const Reader& reader) {
  const store::Trace& trace = reader.trace();
  std::vector<model::FrameId> entries(trace.frames().size());
  for (model::FrameId id = 1; id < entries.size(); ++id) {
    const model::Frame& frame = trace.frames()[id];
    entries[id] = entries[frame.caller];
    if (entries[id] == 0 && trace.strings()[frame.file].ends_with("nn/modules/module.py")) {
      entries[id] = reader.LineOf(frame.caller);
    }
  }
  return entries;
}

// An embedding's second input holds the tokens: "[[50257, 768], [8, 1], ...]".
StepTraits::Tokens TokensOf(std::string_view args) {
  const model::Value dims = model::Args(args)[model::Key::kInputDims];
  if (!dims) return StepTraits::Tokens::kUnknown;
  std::optional<int64_t> last;
  for (const model::Value& size : dims[1].items()) last = size.integer();
  return last == 1 ? StepTraits::Tokens::kOne : StepTraits::Tokens::kMany;
}

class Survey {
 public:
  Survey(Reader& reader, const std::vector<model::FrameId>& entries, uint32_t process)
      : reader_(reader), trace_(reader.trace()), entries_(entries), marks_(reader.marks(process)) {
    profile_.reader = &reader;
    profile_.process = process;
    profile_.pid = trace_.processes()[process].pid;
    profile_.rank = trace_.processes()[process].rank;
  }

  // Nothing if the process did no work.
  std::optional<RankProfile> Run() {
    ListSteps();
    for (const size_t block : reader_.BlocksOf(profile_.process)) {
      if (reader_.TrackOf(block).kind == model::TrackKind::kThread)
        AddThread(trace_.ReadEvents(block));
    }
    std::sort(calls_.begin(), calls_.end(), ByStart);
    for (const size_t block : reader_.BlocksOf(profile_.process)) {
      if (reader_.TrackOf(block).kind == model::TrackKind::kStream) AddStream(block);
    }
    // torch.profiler can file its steps under another pid than the work.
    const bool is_ruled = !trace_.processes()[profile_.process].step_rule.empty();
    const bool is_alone = trace_.processes().size() == 1;
    if (work_.start > work_.end && !(profile_.has_steps && (is_ruled || is_alone)))
      return std::nullopt;
    Finish();
    return std::move(profile_);
  }

 private:
  struct Thread {
    uint64_t steps = 0;
    uint64_t spans = 0;
    bool has_backward = false;
  };
  // When the spans that are open in a block end.
  struct Ends {
    int64_t op = -model::kMaxTime;
    int64_t span = -model::kMaxTime;
    int64_t reshape = -model::kMaxTime;
    int64_t layout = -model::kMaxTime;
    int64_t upkeep = -model::kMaxTime;  // of the loader, the optimizer or a compilation
  };

  static bool ByStart(const Collective& a, const Collective& b) { return a.start < b.start; }

  void ListSteps() {
    int64_t reached = -model::kMaxTime;
    for (const analysis::StepRange& range : analysis::FindStepRanges(trace_, profile_.process)) {
      Step& step = profile_.steps.emplace_back();
      step.number = range.number;
      step.start = std::max(range.start, reached);
      reached = step.end = std::max(range.end, step.start);
    }
    LeaveOutIdleTime(profile_);
    profile_.has_steps = !profile_.steps.empty();
    if (!profile_.has_steps) {
      static_cast<Interval&>(profile_.steps.emplace_back()) = {-model::kMaxTime, model::kMaxTime};
    }
    traits_.resize(profile_.steps.size());
  }

  StepTraits& TraitsAt(int64_t time) {
    if (step_ == nullptr || time < step_->start || time >= step_->end)
      step_ = profile_.StepAt(time);
    return step_ != nullptr ? traits_[step_ - profile_.steps.data()] : outside_steps_;
  }

  void AddThread(const model::EventBlock& block) {
    Thread& thread = threads_[block.track];
    Ends ends;
    for (const model::Event& event : block.events) {
      if (model::IsHostSpan(event.kind)) {
        AddHostSpan(block, event, thread, ends);
      } else if (event.kind == model::EventKind::kStep) {
        ++thread.steps;
      } else if (event.kind == model::EventKind::kMemory) {
        profile_.has_memory = true;
      } else if (event.kind == model::EventKind::kCounter) {
        AddCounter(trace_.tracks()[block.track].tid, event);
      }
    }
  }

  void AddHostSpan(const model::EventBlock& block, const model::Event& event, Thread& thread,
                   Ends& ends) {
    const Role role = reader_.MeaningOf(event.name).role;
    ++thread.spans;
    if (role != Role::kPlain) AddSpecial(block, event, thread, ends);
    if (role == Role::kProfilerStep || role == Role::kGloo) return;
    if (event.kind == model::EventKind::kSpan) {
      Cover(event);
      if (role == Role::kPlain) AddUserSpan(block.track, event, ends);
      return;
    }
    ++profile_.ops;
    if (event.start < ends.layout) marks_.layout_ops.Insert(event.id);
    if (event.name == trivial_name_) trivial_.Add(event.end - event.start);
    if (event.start < ends.op || event.Has(model::Event::kAsync)) return;
    ends.op = event.end;
    Cover(event);
    profile_.has_stacks |= event.stack != 0;
    StepTraits& traits = TraitsAt(event.start);
    ++traits.ops;
    if (role == Role::kBackward || event.Has(model::Event::kBackward) || event.link != 0) {
      traits.has_backward = thread.has_backward = profile_.trains = true;
    } else if (event.start >= ends.upkeep) {
      AddForwardOp(event, block.args[event.args], traits);
    }
  }

  void AddForwardOp(const model::Event& op, std::string_view args, StepTraits& traits) const {
    if (entries_[op.stack] != 0) traits.entry = entries_[op.stack];
    if (reader_.MeaningOf(op.name).is_arithmetic && !op.Has(model::Event::kHasSequence)) {
      ++traits.gradless_arithmetic;
    }
    if (op.name == embedding_name_ && traits.tokens == StepTraits::Tokens::kUnknown) {
      traits.tokens = TokensOf(args);
    }
  }

  void AddSpecial(const model::EventBlock& block, const model::Event& event, Thread& thread,
                  Ends& ends) {
    const Role role = reader_.MeaningOf(event.name).role;
    if (role == Role::kProfilerStep) ++thread.steps;
    if (role == Role::kReshape) ends.reshape = std::max(ends.reshape, event.end);
    if (role == Role::kContiguous || (role == Role::kClone && event.start < ends.reshape)) {
      ends.layout = std::max(ends.layout, event.end);
    }
    if (role == Role::kOptimizer) TraitsAt(event.start).has_optimizer = profile_.trains = true;
    if (role == Role::kCompile && event.start >= ends.upkeep) AddCompilation(event);
    if (role == Role::kOptimizer || role == Role::kLoader || role == Role::kCompile) {
      ends.upkeep = std::max(ends.upkeep, event.end);
    }
    if (event.Has(model::Event::kContinues)) return;
    if (role == Role::kCollectiveCall) AddCall(event, block.args[event.args]);
    if (role == Role::kGloo && !event.Has(model::Event::kUnfinished | model::Event::kCut)) {
      AddCollective(event, event.start, {});
    }
  }

  void AddUserSpan(uint32_t track, const model::Event& span, Ends& ends) {
    const auto [known, is_new] = family_by_name_.try_emplace(span.name);
    if (is_new) {
      std::string name = WithoutDigits(trace_.strings()[span.name]);
      known->second = families_.try_emplace(name, families_.size()).first->second;
      if (known->second == span_names_.size() && span_names_.size() < 64) {
        span_names_.push_back(std::move(name));
      }
    }
    const uint32_t family = known->second;
    if (family < span_names_.size() && span.start >= ends.upkeep) {
      TraitsAt(span.start).spans |= uint64_t{1} << family;
    }
    if (!span.Has(model::Event::kAsync)) {
      if (span.start < ends.span) return;
      ends.span = span.end;
    }
    if (!span.Has(model::Event::kContinues | model::Event::kUnfinished | model::Event::kCut)) {
      requests_.Add(family, span, track);
    }
  }

  void AddCompilation(const model::Event& event) {
    if (event.Has(model::Event::kContinues) || profile_.compilations.size() == kMaxCompilations)
      return;
    // torch.profiler does not say which it is, but a first compilation is in the first step.
    const std::string& name = trace_.strings()[event.name];
    const bool is_again = name.starts_with("torch.compile: ")
                              ? name.starts_with("torch.compile: re")
                              : event.start >= profile_.steps.front().end;
    profile_.compilations.push_back(
        {{event.start, event.end}, is_again, reader_.PlaceOf(reader_.LineOf(event.stack))});
  }

  void AddCounter(const std::string& gpu, const model::Event& counter) {
    const std::string& name = trace_.strings()[counter.name];
    const auto value = std::bit_cast<double>(counter.value);
    if (!gpu.starts_with("GPU ") || !(value >= 0 && value < 1e18)) return;
    if (name.ends_with("SM clock (MHz)")) last_mhz_ = value;
    if (!name.ends_with("throttle reasons (bits)")) return;
    GpuClock& clock = profile_.clocks[gpu];
    const uint64_t reasons = static_cast<uint64_t>(value) & kThrottleBits;
    ++clock.readings;
    clock.highest_mhz = std::max(clock.highest_mhz, last_mhz_);
    clock.reasons |= reasons;
    clock.throttled += reasons != 0 ? 1 : 0;
    clock.throttled_mhz += reasons != 0 ? last_mhz_ : 0;
  }

  // The call on the host knows a collective's group, number and line.
  void AddCall(const model::Event& event, std::string_view args) {
    const std::string_view name = model::Args(args)[model::Key::kCollectiveName].text();
    if (name.empty() || name == "wait" || calls_.size() == 2 * kMaxCollectives) return;
    Collective& call = calls_.emplace_back();
    call.start = event.start;
    call.end = event.end;
    call.group = HashOf(model::Args(args)[model::Key::kGroupName].coded());
    call.line = reader_.LineOf(event.stack);
    call.is_kernel = model::Args(args)[model::Key::kBackend].text() != "gloo";
    call.sequence = model::Args(args)[model::Key::kSequence].integer().value_or(-1);
  }

  void AddCollective(const model::Event& event, int64_t called, const model::Link& link) {
    profile_.has_more_collectives |= profile_.collectives.size() == kMaxCollectives;
    if (profile_.has_more_collectives) return;
    Collective& collective = profile_.collectives.emplace_back();
    collective.start = collective.began = event.start;
    collective.end = event.end;
    collective.called = called;
    collective.is_kernel = event.kind == model::EventKind::kKernel;
    // An all-to-all runs as a SendRecv kernel, so the span around the launch knows better.
    const bool is_in_call = reader_.MeaningOf(link.span_name).role == Role::kCollectiveCall;
    collective.name = is_in_call ? link.span_name : event.name;
    collective.line = reader_.LineOf(link.stack);
  }

  void AddStream(size_t index) {
    const model::EventBlock block = trace_.ReadEvents(index);
    model::EventBlock kernels{block.track, block.from, block.to, {}};
    for (const model::Event& event : block.events) {
      if (!model::IsDeviceWork(event.kind)) continue;
      Cover(event);
      if (!profile_.gpu) profile_.gpu.emplace();
      const Meaning& meaning = reader_.MeaningOf(event.name);
      if (meaning.role == Role::kPageableCopy) marks_.pageable_copies.Insert(event.value);
      if (meaning.is_communication_kernel) kernels.events.push_back(event);
    }
    std::vector<model::Link> links;
    reader_.correlator().Complete(kernels, links);
    for (size_t i = 0; i < links.size(); ++i) {
      const bool has_launch = links[i].Has(model::Link::kHasLaunch);
      AddCollective(kernels.events[i], has_launch ? links[i].launch_start : -model::kMaxTime,
                    links[i]);
    }
  }

  // Both tracerd's span and torch's op may describe one call, the first around the second.
  void Describe(Collective& collective) const {
    auto call = std::partition_point(calls_.begin(), calls_.end(), [&](const Collective& each) {
      return each.start <= collective.called;
    });
    for (int looked = 0; looked < 2 && call != calls_.begin(); ++looked) {
      if ((--call)->end < collective.called) continue;
      collective.group = call->group;
      if (call->sequence >= 0) collective.sequence = call->sequence;
      if (call->line != 0) collective.line = call->line;
    }
  }

  // gloo's spans begin on its workers' threads, which take the calls in order.
  void DescribeGlooSpans() {
    std::erase_if(calls_,
                  [](const Collective& call) { return call.is_kernel || call.sequence < 0; });
    auto call = calls_.begin();
    Interval last{-model::kMaxTime, -model::kMaxTime};
    for (Collective& span : profile_.collectives) {
      if (span.is_kernel || IsPointToPoint(trace_.strings()[span.name])) continue;
      // A call that the workers passed over, and then were idle, has lost its span.
      while (calls_.end() - call > 1 && call->start < last.start && call[1].start > last.end &&
             call[1].start <= span.start) {
        ++call;
      }
      last = {span.start, std::max(last.end, span.end)};
      if (call == calls_.end() || call->start > span.start) continue;
      span.start = span.called = call->start;
      span.group = call->group;
      span.sequence = call->sequence;
      span.line = (call++)->line;
    }
  }

  void Cover(const model::Event& event) {
    work_ = {std::min(work_.start, event.start), std::max(work_.end, event.end)};
  }

  void Finish() {
    if (!profile_.has_steps) static_cast<Interval&>(profile_.steps.front()) = work_;
    profile_.recorded_from = std::min(work_.start, profile_.steps.front().start);
    std::pair<uint64_t, uint64_t> most;
    for (const auto& [track, thread] : threads_) {
      if (thread.has_backward) marks_.backward_tracks.push_back(track);
      if (std::pair(thread.steps, thread.spans) <= most) continue;
      most = {thread.steps, thread.spans};
      profile_.tid = trace_.tracks()[track].tid;
    }
    for (Collective& collective : profile_.collectives) {
      if (collective.is_kernel) Describe(collective);
    }
    std::sort(profile_.collectives.begin(), profile_.collectives.end(), ByStart);
    DescribeGlooSpans();
    std::sort(profile_.collectives.begin(), profile_.collectives.end(), ByStart);
    constexpr uint64_t kFewestTrivialOps = 20;
    if (trivial_.seen() >= kFewestTrivialOps) profile_.trivial_op = Median(trivial_.items());
    SortSteps(profile_, traits_, span_names_);
    // A server's steps are its module calls, and hold the time between requests.
    const bool marks_steps =
        profile_.has_steps && trace_.processes()[profile_.process].step_rule != "module";
    if (!profile_.trains) profile_.requests = requests_.Finish(trace_, marks_steps);
  }

  model::StringId IdOf(std::string_view name) const {
    return std::find(trace_.strings().begin(), trace_.strings().end(), name) -
           trace_.strings().begin();
  }

  Reader& reader_;
  store::Trace& trace_;
  const std::vector<model::FrameId>& entries_;
  Reader::Marks& marks_;
  const model::StringId trivial_name_ = IdOf("aten::as_strided");
  const model::StringId embedding_name_ = IdOf("aten::embedding");

  RankProfile profile_;
  Interval work_{model::kMaxTime, -model::kMaxTime};
  std::map<uint32_t, Thread> threads_;
  std::vector<StepTraits> traits_;
  StepTraits outside_steps_;
  const Step* step_ = nullptr;
  absl::flat_hash_map<model::StringId, uint32_t> family_by_name_;
  absl::flat_hash_map<std::string, uint32_t> families_;
  std::vector<std::string> span_names_;
  RequestTally requests_;
  std::vector<Collective> calls_;
  Reservoir<int64_t, 4096> trivial_;
  double last_mhz_ = 0;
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

std::vector<RankProfile> FindRanks(std::span<store::Trace> traces, std::deque<Reader>& readers) {
  std::vector<RankProfile> all;
  for (store::Trace& trace : traces) {
    Reader& reader = readers.emplace_back(trace);
    const std::vector<model::FrameId> entries = FindEntries(reader);
    std::vector<RankProfile> profiles;
    for (uint32_t process = 0; process < trace.processes().size(); ++process) {
      std::optional<RankProfile> profile = Survey(reader, entries, process).Run();
      if (profile) profiles.push_back(std::move(*profile));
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
