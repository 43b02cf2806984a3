#include "trace/job/ledger.h"

#include "base/statistics.h"
#include "trace/job/reader.h"
#include "trace/job/sweep.h"

namespace tracerd::job {
namespace {

// The length of the union of intervals that come in order of start.
class Union {
 public:
  void Add(const Segment& segment) {
    length_ += std::max<int64_t>(segment.end - std::max(segment.start, end_), 0);
    end_ = std::max(end_, segment.end);
  }
  int64_t length() const { return length_; }
  int64_t end() const { return end_; }

 private:
  int64_t length_ = 0;
  int64_t end_ = -model::kMaxTime;
};

// The breakdowns that Holistic Trace Analysis made usual. docs/internals/diagnosis.md lists
// the differences.
class GpuTally {
 public:
  explicit GpuTally(std::vector<Interval> coverage) : coverage_(std::move(coverage)) {}

  void Add(const Segment& work) {
    if (!streams_.empty() && IsUnrecorded({all_.end(), work.start}))
      unrecorded_ += work.start - all_.end();
    start_ = std::min(start_, work.start);
    all_.Add(work);
    use_.uses_graphs |= work.is_replayed;
    use_.work_sum += work.end - work.start;
    if (work.cause == Cause::kTransfer) use_.communication_sum += work.end - work.start;
    if (work.cause != Cause::kCopy) {
      use_.kernel_sum += work.end - work.start;
      any_kernel_.Add(work);
      (work.cause == Cause::kTransfer ? communication_ : compute_).Add(work);
      kernels_.Add(work.end - work.start);
    }
    constexpr int64_t kBackToBack = 30'000;
    const auto [entry, is_first] = streams_.try_emplace(work.track, Stream{work.start, {}});
    auto& [end, idle] = entry->second;
    const int64_t gap =
        IsUnrecorded({end, work.start}) ? 0 : std::max<int64_t>(work.start - end, 0);
    (work.launch > end ? idle.host_wait : gap < kBackToBack ? idle.kernel_wait : idle.other) += gap;
    end = std::max(end, work.end);
  }

  GpuUse Finish(const store::Trace& trace) const {
    GpuUse use = use_;
    use.span = streams_.empty() ? 0 : all_.end() - start_ - unrecorded_;
    use.busy = all_.length();
    use.compute = compute_.length();
    use.communication = communication_.length();
    use.overlap = use.compute + use.communication - any_kernel_.length();
    use.kernels = kernels_.seen();
    use.median_kernel = Median(kernels_.items());
    for (model::StringId name = 0; name < trace.strings().size(); ++name) {
      use.uses_graphs |=
          trace.MeaningOf({.name = name, .kind = model::EventKind::kRuntimeCall}).role ==
          model::Role::kGraphLaunch;
    }
    for (const auto& [track, stream] : streams_) {
      use.streams[{trace.tracks()[track].pid, trace.tracks()[track].tid}] = stream.idle;
    }
    return use;
  }

 private:
  struct Stream {
    int64_t end;
    GpuUse::Idle idle;
  };

  // A gap in which the recording began again, or had ended, is not known to be idle.
  bool IsUnrecorded(Interval gap) const {
    const auto next = std::ranges::upper_bound(coverage_, gap.start, {}, &Interval::start);
    if (next == coverage_.begin()) return false;
    return next != coverage_.end() ? next->start <= gap.end : gap.end > coverage_.back().end;
  }

  std::vector<Interval> coverage_;
  GpuUse use_;
  int64_t unrecorded_ = 0;
  int64_t start_ = model::kMaxTime;
  Union all_;
  Union any_kernel_;
  Union compute_;
  Union communication_;
  Reservoir<int64_t, 1 << 15> kernels_;
  std::map<uint32_t, Stream> streams_;
};

// A flight recorder sees these in every step. On a GPU it cannot tell whether they were hidden.
CauseSet AlwaysSeen(const RankProfile& profile) {
  return profile.gpu ? 0
                     : AnyOf(Cause::kInput, Cause::kGarbageCollection, Cause::kCompile,
                             Cause::kCoreWait, Cause::kGil) |
                           kInCollectives;
}

// How many steps of that kind each detailed one stands for. Detail slows a step, which is undone.
double WeightOfDetail(const RankProfile& profile, uint32_t kind) {
  std::vector<int64_t> detailed;
  for (const Step& step : profile.steps) {
    if (step.kind == kind && step.is_detailed && !step.is_left_out)
      detailed.push_back(step.length());
  }
  const StepKind& all = profile.kinds[kind];
  if (detailed.empty() || detailed.size() == all.steps) return 1;
  return Ratio(static_cast<int64_t>(all.steps), std::ssize(detailed)) *
         std::min(1.0, Ratio(all.median, Median(detailed)));
}

// A step can have as many gaps as ops. Then those of one stack become one, and are laid end to end.
void CompactGaps(std::vector<SampledGap>& gaps, size_t first) {
  constexpr size_t kMostInAStep = 64;
  if (gaps.size() - first <= kMostInAStep) return;
  std::map<std::tuple<model::FrameId, model::Wait, bool>, int64_t> times;
  for (const SampledGap& gap : std::span(gaps).subspan(first))
    times[{gap.stack, gap.wait, gap.holds_gil}] += gap.length();
  int64_t now = gaps[first].start;
  gaps.resize(first);
  for (const auto& [key, time] : times) {
    gaps.push_back({{now, now + time}, std::get<0>(key), std::get<1>(key), std::get<2>(key)});
    now += time;
  }
}

void AddUp(RankProfile& profile) {
  std::vector<double> weights;
  weights.reserve(profile.kinds.size());
  for (uint32_t kind = 0; kind < profile.kinds.size(); ++kind) {
    weights.push_back(WeightOfDetail(profile, kind));
  }
  for (Account& account : profile.accounts) {
    StepKind& kind = profile.kinds[account.kind];
    if (const double weight = weights[account.kind];
        weight != 1 && !IsIn(account.cause, AlwaysSeen(profile))) {
      account.time = Scaled(account.time, weight);
      account.calls = Scaled(static_cast<int64_t>(account.calls), weight);
    }
    profile.causes[account.cause] += account.time;
    kind.phases[account.phase] += account.time;
  }
  for (StepKind& kind : profile.kinds) {
    if (kind.steps == 0) continue;
    kind.phases[Phase::kOther] += std::max<int64_t>(kind.time - kind.phases.Sum(), 0);
    for (int64_t& time : kind.phases.times) time /= static_cast<int64_t>(kind.steps);
  }
}

}  // namespace

std::vector<Account> Ledger::Accounts(const Reader& reader) const {
  std::vector<Account> accounts;
  accounts.reserve(sums_.size());
  for (const auto& [key, sum] : sums_) {
    const auto name = static_cast<model::StringId>(key.first >> 32);
    const auto cause = static_cast<Cause>(key.second >> 8 & 0xff);
    model::Meaning meaning = reader.trace().MeaningOfSpan(name);
    // A wait that is in no op goes by its call's name.
    if (cause == Cause::kSync && meaning.role == model::Role::kNone)
      meaning = reader.trace().MeaningOf({.name = name, .kind = model::EventKind::kRuntimeCall});
    accounts.push_back({cause, static_cast<Phase>(key.second & (kIsSampled - 1)), key.second >> 16,
                        std::string(reader.NameOf(name)),
                        reader.PlaceOf(static_cast<model::FrameId>(key.first)), meaning, sum.time,
                        sum.calls, (key.second & kIsSampled) != 0});
  }
  std::sort(accounts.begin(), accounts.end(), [](const Account& a, const Account& b) {
    return std::tie(b.time, a.name, a.place.line, a.cause, a.is_sampled) <
           std::tie(a.time, b.name, b.place.line, b.cause, b.is_sampled);
  });
  return accounts;
}

void AddGap(const RankProfile& profile, const Segment& segment, std::vector<SampledGap>& gaps) {
  if (segment.sample == nullptr || !IsIn(segment.cause, AnyOf(Cause::kPython, Cause::kGil))) return;
  const analysis::Sample& sample = *segment.sample;
  const Step* step = profile.StepAt(segment.start);
  const bool has_ops = profile.ops != 0 && (step == nullptr || step->is_detailed);
  if (profile.reader->stacks().IsModelWork(sample, profile.reader->marks(profile.process).op_lines,
                                           has_ops))
    return;
  const bool goes_on = !gaps.empty() && gaps.back().end == segment.start &&
                       gaps.back().stack == sample.stack && gaps.back().wait == sample.wait &&
                       gaps.back().holds_gil == sample.holds_gil;
  if (!goes_on) gaps.push_back({{segment.start, 0}, sample.stack, sample.wait, sample.holds_gil});
  gaps.back().end = segment.end;
}

void KeepAccounts(RankProfile& profile) {
  Sweep sweep(profile, profile.tid, Sweep::Scope::kProcess);
  GpuTally gpu(profile.reader->DeviceCoverage(profile.process));
  sweep.WatchDevice([&](const Segment& work) { gpu.Add(work); });
  Ledger ledger;
  for (Step& step : profile.steps) {
    const CauseSet counted = step.is_left_out ? 0 : step.is_detailed ? ~0U : AlwaysSeen(profile);
    const size_t first_gap = profile.gaps.size();
    sweep.Over(step, [&](const Segment& segment) {
      step.causes[segment.cause] += segment.end - segment.start;
      step.phases[segment.phase] += segment.end - segment.start;
      if (IsIn(segment.cause, counted)) ledger.Add(segment, step.kind);
      if (!step.is_left_out && (step.is_detailed || !profile.gpu))
        AddGap(profile, segment, profile.gaps);
    });
    if (profile.has_steps) CompactGaps(profile.gaps, first_gap);
  }
  sweep.Finish();
  profile.like_gaps = sweep.like_gaps();
  if (profile.gpu) {
    profile.gpu = gpu.Finish(profile.reader->trace());
    profile.gpu->has_launches = profile.reader->HasLaunches(profile.process);
  }
  profile.accounts = ledger.Accounts(*profile.reader);
  AddUp(profile);
  profile.reader->correlator().Forget();
}

}  // namespace tracerd::job
