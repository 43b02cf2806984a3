#include "trace/job/serving/work.h"

#include "trace/analysis/intervals.h"
#include "trace/job/reader.h"
#include "trace/job/sweep.h"

namespace tracerd::job {
namespace {

using model::CodeRole;

constexpr int64_t kLongOp = 5'000'000;

class LaneMeter {
 public:
  LaneMeter(const ServingProcess& process, const WorkLane& lane, ActivityTable& activities)
      : reader_(*process.reader),
        stacks_(reader_.stacks()),
        ops_(reader_.marks(process.index).op_lines),
        threads_(reader_.SamplesOf(process.index)),
        lane_(lane),
        activities_(activities) {}

  void Add(const Segment& segment, Work& work) {
    const int64_t time = segment.end - segment.start;
    if (time <= 0) return;
    const uint32_t index = ActivityOf(segment);
    const Activity& activity = activities_[index];
    if (activity.is_model) work.model_time += time;
    if (activity.wait == model::Wait::kLock && MayWaitForWork(segment.sample->stack)) {
      if (work.waits.empty() || work.waits.back().end != segment.start ||
          work.waits.back().activity != index) {
        work.waits.push_back(
            {{segment.start, segment.end}, index, TakesLock(segment.sample->stack)});
      }
      work.waits.back().end = segment.end;
      return;
    }
    const auto piece = std::ranges::find(work.pieces, index, &Piece::activity);
    (piece != work.pieces.end() ? *piece : work.pieces.emplace_back(Piece{index})).time += time;
  }

 private:
  // A library that waits for its own threads waits for nothing of the server's.
  bool MayWaitForWork(model::FrameId stack) const {
    return stacks_[stack].own == stack || InnermostRoleOf(stack) == CodeRole::kWorkWait;
  }
  bool TakesLock(model::FrameId stack) const {
    return stacks_[stack].own == stack || stacks_[stack].takes_semaphore;
  }

  model::FrameId GilHolderAt(int64_t time) const {
    for (const auto& [tid, thread] : *threads_) {
      const analysis::Sample* sample = analysis::IntervalAt(thread.samples, time);
      if (sample != nullptr && sample->holds_gil && tid != lane_.tid) return sample->stack;
    }
    return 0;
  }

  // An op's stack has no frames of torch's, but a sample's has.
  bool SetsModelUp(const Segment& segment) const {
    const analysis::Sample* sample = segment.sample;
    if (sample == nullptr && segment.end - segment.start >= kLongOp) {
      if (const auto own = threads_->find(lane_.tid); own != threads_->end())
        sample = analysis::IntervalAt(own->second.samples, (segment.start + segment.end) / 2);
    }
    return sample != nullptr && stacks_[sample->stack].Has(CodeRole::kModelSetup);
  }

  uint32_t ActivityOf(const Segment& segment) {
    const analysis::Sample* sample = segment.sample;
    const model::FrameId stack = segment.cause == Cause::kGil
                                     ? GilHolderAt((segment.start + segment.end) / 2)
                                 : sample != nullptr ? sample->stack
                                                     : segment.line;
    const bool sets_model_up = SetsModelUp(segment);
    const auto [known, is_new] = known_.try_emplace(
        std::tuple(segment.cause, stack, sample != nullptr ? sample->wait : model::Wait::kStopped,
                   sample != nullptr && sample->holds_gil, sets_model_up));
    if (is_new) {
      Activity activity = Describe(segment, stack);
      activity.sets_model_up = sets_model_up;
      activity.is_model &= !activity.sets_model_up;
      known->second = activities_.Intern(std::move(activity));
    }
    return known->second;
  }

  Activity Describe(const Segment& segment, model::FrameId stack) const {
    Activity activity;
    activity.is_on_loop = lane_.kind == WorkLane::Kind::kLoop;
    const model::FrameId own = OwnLineInTurn(reader_, stack);
    activity.place = reader_.PlaceOf(own != 0 ? own : LibraryLineOf(stack));
    switch (segment.cause) {
      case Cause::kGarbageCollection:
        activity.state = State::kGarbageCollection;
        return activity;
      case Cause::kCompile:
        activity.state = State::kCompile;
        return activity;
      case Cause::kCoreWait:
        activity.state = State::kCoreWait;
        return activity;
      case Cause::kGil:
        activity.state = State::kGil;
        activity.is_model = stacks_[stack].Has(CodeRole::kModuleCall);
        return activity;
      case Cause::kPython:
        if (segment.sample != nullptr && !IsBetweenTurns(stack))
          return DescribeSample(*segment.sample, own, activity);
        activity.place = {};
        // The way from one op to the next.
        activity.is_model = segment.sample == nullptr && segment.line != 0;
        return activity;
      default:
        activity.state = segment.cause == Cause::kSync ? State::kGpu : State::kOps;
        activity.is_model = true;
        return activity;
    }
  }

  Activity DescribeSample(const analysis::Sample& sample, model::FrameId own,
                          Activity activity) const {
    const StackFacts& facts = stacks_[sample.stack];
    const bool is_native = sample.is_running() && !sample.holds_gil;
    // Without ops, native code may be the model's. An engine's own code is part of its step.
    activity.is_model = stacks_.IsModelWork(sample, ops_, false) ||
                        (sample.is_running() && facts.Has(CodeRole::kModuleCall)) ||
                        (is_native && !ops_.is_known) ||
                        (lane_.kind == WorkLane::Kind::kEngine &&
                         (own == 0 || stacks_.LineOf(own) != stacks_.LineOf(sample.stack)));
    if (activity.is_model) {
      activity.state = sample.holds_gil ? State::kPython : State::kOps;
    } else if (!sample.is_running()) {
      activity.state = State::kBlocked;
      activity.wait = sample.wait;
    }
    return activity;
  }

  // Equal samples on both sides of a short turn are one run, though none was taken in it.
  bool IsBetweenTurns(model::FrameId stack) const {
    const CodeRole role = InnermostRoleOf(stack);
    return OwnLineInTurn(reader_, stack) == 0 &&
           (role == CodeRole::kDispatch || role == CodeRole::kNetworkWait ||
            (role == CodeRole::kWorkWait && lane_.kind == WorkLane::Kind::kPool));
  }

  CodeRole InnermostRoleOf(model::FrameId stack) const {
    const store::Trace& trace = reader_.trace();
    const model::Frame& innermost = trace.frames()[stack];
    return model::RoleOfCode(trace.strings()[innermost.file], trace.strings()[innermost.function]);
  }

  model::FrameId LibraryLineOf(model::FrameId stack) const {
    const model::FrameId line = stacks_.LineOf(stack);
    return stacks_[line].own == line ? 0 : line;
  }

  Reader& reader_;
  const Stacks& stacks_;
  const OpLines& ops_;
  std::shared_ptr<const analysis::SampledThreads> threads_;
  const WorkLane& lane_;
  ActivityTable& activities_;
  absl::flat_hash_map<std::tuple<Cause, model::FrameId, model::Wait, bool, bool>, uint32_t> known_;
};

}  // namespace

uint32_t ActivityTable::Intern(Activity activity) {
  // The lines of one function of a library are one place to its user.
  const bool is_installed = model::IsInstalledFile(activity.place.file);
  const auto [known, is_new] = known_.try_emplace(
      {activity.state, activity.wait, activity.is_model, activity.is_on_loop,
       is_installed ? activity.place.file + activity.place.function : activity.place.file,
       is_installed ? 0 : activity.place.line},
      activities_.size());
  if (is_new) activities_.push_back(std::move(activity));
  return known->second;
}

model::FrameId OwnLineInTurn(const Reader& reader, model::FrameId stack) {
  const StackFacts& facts = reader.stacks()[stack];
  return (facts.roles_below_own & AnyOfCode(CodeRole::kDispatch)) == 0 ? facts.own : 0;
}

void MeasureLane(const ServingProcess& process, WorkLane& lane, ActivityTable& activities) {
  RankProfile profile;
  profile.reader = process.reader;
  profile.process = process.index;
  profile.gpu.emplace();  // if the thread waits for one, its calls say so
  Sweep sweep(profile, lane.tid, Sweep::Scope::kThreadAlone);
  LaneMeter meter(process, lane, activities);
  for (Work& work : lane.works)
    sweep.Over(work, [&](const Segment& segment) { meter.Add(segment, work); });
}

void AddWorkBetweenTurns(const ServingProcess& process, WorkLane& lane) {
  constexpr int64_t kShortest = 3'000'000;
  const auto threads = process.reader->SamplesOf(process.index);
  const auto thread = threads->find(lane.tid);
  if (thread == threads->end()) return;
  std::vector<Work> added;
  const std::vector<analysis::Sample>& samples = thread->second.samples;
  for (size_t i = 0; i + 1 < lane.works.size(); ++i) {
    const Interval between{lane.works[i].end, lane.works[i + 1].start};
    if (between.length() < kShortest) continue;
    Interval seen{between.end, between.start};
    uint32_t count = 0;
    for (auto sample = std::ranges::upper_bound(samples, between.start, {}, &Interval::end);
         sample != samples.end() && sample->start < between.end; ++sample) {
      const bool waits_for_gil = sample->wait == model::Wait::kGil;
      const bool is_callback = lane.kind == WorkLane::Kind::kLoop && sample->end <= between.end &&
                               OwnLineInTurn(*process.reader, sample->stack) != 0;
      if (!waits_for_gil && !is_callback) continue;
      seen = {std::max(std::min(seen.start, sample->start), between.start),
              std::min(sample->end + sample->period() / 2, between.end)};
      count += sample->count + (waits_for_gil ? 1 : 0);
    }
    // One sample may have been taken in the turn before.
    if (count > 1) static_cast<Interval&>(added.emplace_back()) = seen;
  }
  std::ranges::move(added, std::back_inserter(lane.works));
  std::ranges::stable_sort(lane.works, {}, &Work::start);
}

}  // namespace tracerd::job
