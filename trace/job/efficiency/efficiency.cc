#include "trace/job/efficiency/efficiency.h"

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/job/efficiency/fusion.h"
#include "trace/job/efficiency/op_costs.h"
#include "trace/job/job.h"
#include "trace/model/args.h"

namespace tracerd::job {
namespace {

using model::Meaning;
using model::Precision;

constexpr size_t kMostSteps = 16;  // which stand for all
constexpr size_t kMostKernels = size_t{1} << 20;
constexpr size_t kMostRows = size_t{1} << 14;

// An outermost op that has a formula. The kernels of the ops inside it are its own.
struct CountedOp : Interval {
  model::StringId name = 0;
  const OpCost* cost = nullptr;
  bool is_counted = false;
};

class KernelTally {
 public:
  KernelTally(const RankProfile& profile, std::vector<Interval> steps)
      : profile_(profile),
        reader_(*profile.reader),
        trace_(reader_.trace()),
        steps_(std::move(steps)),
        fusion_(reader_) {}

  void Read() {
    for (const size_t block : trace_.BlocksOf(profile_.process)) {
      const model::BlockInfo& info = trace_.blocks()[block];
      if (trace_.TrackOf(block).kind == model::TrackKind::kThread &&
          analysis::Overlap(steps_, {info.from, info.to}) > 0) {
        AddThread(trace_.ReadEvents(block));
      }
    }
    std::map<uint32_t, std::vector<std::pair<int64_t, StreamKernel>>> streams;
    for (const size_t block : trace_.BlocksOf(profile_.process)) {
      if (trace_.TrackOf(block).kind == model::TrackKind::kStream && kernels_ < kMostKernels &&
          trace_.blocks()[block].to >= steps_.front().start) {
        AddStream(block, streams[trace_.blocks()[block].track]);
      }
    }
    for (auto& [track, timed] : streams) {
      std::ranges::stable_sort(timed, {}, [](const auto& each) { return each.first; });
      std::vector<StreamKernel> kernels;
      for (const auto& [start, kernel] : timed) kernels.push_back(kernel);
      fusion_.AddStream(kernels);
    }
    reader_.correlator().Forget();
  }

  void Finish(double weight, Efficiency& out) {
    for (auto& [key, op] : rows_) {
      op.calls = Scaled(static_cast<int64_t>(op.calls), weight);
      for (int64_t* time : {&op.time, &op.in_plain_fp32, &op.unaligned})
        *time = Scaled(*time, weight);
      op.flops *= weight;
      op.bytes *= weight;
      out.ops.push_back(std::move(op));
    }
    std::ranges::stable_sort(out.ops, std::greater(), &OpWork::time);
    fusion_.Finish(weight, out);
  }

  bool HasMostFlops() const { return Ratio(with_flops_, arithmetic_) >= 0.8; }

 private:
  const OpCost* CostFor(model::Formula formula, std::string_view args) {
    if (args.empty() || costs_.size() == kMostRows) return &unknown_;
    // Imported ops have their ids among their arguments, so only these two tell what is alike.
    const model::Args all(args);
    const auto [known, is_new] =
        costs_.try_emplace(std::tuple(formula,
                                      std::string(all[model::Key::kInputDims].coded())
                                          .append(all[model::Key::kInputTypes].coded()),
                                      std::string(all[model::Key::kInputValues].coded())));
    if (is_new) known->second = CostOf(formula, args);
    return &known->second;
  }

  void AddThread(const model::EventBlock& block) {
    std::vector<CountedOp>& ops = counted_[block.track];
    for (const model::Event& op : block.events) {
      if (op.kind != model::EventKind::kOp || (!ops.empty() && op.start < ops.back().end)) continue;
      const model::Formula formula = trace_.MeaningOf(op).formula;
      if (formula == model::Formula::kNone || formula == model::Formula::kZero) continue;
      if (analysis::IntervalAt(steps_, op.start) != nullptr && ops.size() < kMostKernels)
        ops.push_back({{op.start, op.end}, op.name, CostFor(formula, block.args[op.args])});
    }
  }

  void AddStream(size_t index, std::vector<std::pair<int64_t, StreamKernel>>& stream) {
    const model::EventBlock block = trace_.ReadEvents(index);
    const std::vector<model::Link> links = reader_.LinksOf(index, block);
    for (size_t i = 0; i < links.size(); ++i) {
      const model::Event& kernel = block.events[i];
      const model::Link& link = links[i];
      const Meaning meaning = trace_.MeaningOf(kernel);
      const int64_t launch = link.Has(model::Link::kHasLaunch) ? link.launch_start : kernel.start;
      if (kernel.kind != model::EventKind::kKernel || meaning.role == model::Role::kCollective ||
          kernel.Has(model::Event::kUnfinished) ||
          analysis::IntervalAt(steps_, launch) == nullptr) {
        continue;
      }
      ++kernels_;
      const bool has_op = link.Has(model::Link::kHasOp);
      const StreamKernel seen{
          kernel.end - kernel.start, has_op ? link.op_name : kernel.name,
          reader_.LineOf(profile_.process, {.link = link.forward, .stack = link.stack}),
          meaning.traits | (has_op ? trace_.MeaningOfSpan(link.op_name).traits : 0)};
      stream.emplace_back(kernel.start, seen);
      AddKernel(seen, link);
    }
  }

  CountedOp* CountedOpOf(const model::Link& link) {
    if (!link.Has(model::Link::kHasOp)) return nullptr;
    std::vector<CountedOp>& ops = counted_[link.op_track];
    const auto after = std::ranges::upper_bound(ops, link.launch_start, {}, &CountedOp::start);
    return after != ops.begin() && link.launch_start <= after[-1].end ? &after[-1] : nullptr;
  }

  void AddKernel(const StreamKernel& kernel, const model::Link& link) {
    const auto has = [&](uint32_t traits) { return (kernel.traits & traits) != 0; };
    CountedOp* counted = CountedOpOf(link);
    const bool is_elementwise =
        link.Has(model::Link::kHasOp) && has(Meaning::kFusible | Meaning::kSoftmax);
    const OpCost& cost = counted != nullptr ? *counted->cost
                         : is_elementwise
                             ? *CostFor(model::Formula::kNone,
                                        reader_.correlator().ArgsOfOp(profile_.process, link.op_id))
                             : unknown_;
    if (counted != nullptr || has(Meaning::kArithmetic)) arithmetic_ += kernel.time;
    if (cost.flops > 0) with_flops_ += kernel.time;
    // A kernel outside any op may be arithmetic too.
    if (!link.Has(model::Link::kHasOp)) arithmetic_ += kernel.time;

    const model::StringId name = counted != nullptr ? counted->name : kernel.op;
    const auto key = std::tuple(name, kernel.line, cost.shapes, cost.precision);
    if (rows_.size() == kMostRows && !rows_.contains(key)) return;
    const auto [entry, is_new] = rows_.try_emplace(key);
    OpWork& op = entry->second;
    if (is_new)
      op = {std::string(reader_.NameOf(name)), reader_.PlaceOf(kernel.line), cost.shapes,
            cost.precision};
    const bool is_next = counted != nullptr ? !std::exchange(counted->is_counted, true)
                                            : link.op_id == 0 || link.op_id != last_op_;
    last_op_ = link.op_id;
    if (is_next) {
      ++op.calls;
      op.flops += cost.flops;
      op.bytes += cost.bytes;
    }
    op.time += kernel.time;
    if (has(Meaning::kTf32)) op.precision = Precision::kTf32;
    if (has(Meaning::kPlainFp32)) op.in_plain_fp32 += kernel.time;
    const bool could_use_tensor_cores =
        op.precision != Precision::kFp32 && op.precision != Precision::kFp64;
    if (could_use_tensor_cores && (has(Meaning::kUnaligned) || cost.is_unaligned))
      op.unaligned += kernel.time;
  }

  const RankProfile& profile_;
  Reader& reader_;
  store::Trace& trace_;
  std::vector<Interval> steps_;
  FusionFinder fusion_;
  const OpCost unknown_;
  std::map<std::tuple<model::Formula, std::string, std::string>, OpCost> costs_;
  std::map<uint32_t, std::vector<CountedOp>> counted_;  // by track
  std::map<std::tuple<model::StringId, model::FrameId, std::string, Precision>, OpWork> rows_;
  uint64_t last_op_ = 0;
  size_t kernels_ = 0;
  int64_t arithmetic_ = 0;
  int64_t with_flops_ = 0;
};

// Where a kernel's name does not say whether fp32 ran on tensor cores, its speed does.
void SettleFp32(const Peaks& peaks, OpWork& op) {
  const double peak = peaks.FlopsIn(Precision::kFp32);
  if (op.precision != Precision::kFp32 || op.flops == 0 || op.in_plain_fp32 != 0 || peak == 0)
    return;
  const bool has_tf32 = peaks.FlopsIn(Precision::kTf32) > 0;
  if (has_tf32 && op.FlopsASecond() > peak) {
    op.precision = Precision::kTf32;
  } else if (!has_tf32 || op.FlopsASecond() > peak / 2) {
    op.in_plain_fp32 = op.time;
  }
}

void AddUtilisation(const RankProfile& profile, Efficiency& efficiency) {
  double flops = 0;
  double least_seconds = 0;
  bool knows_peaks = true;
  for (const OpWork& op : efficiency.ops) {
    if (op.flops == 0) continue;
    const double peak = efficiency.peaks.FlopsIn(op.precision);
    flops += op.flops;
    knows_peaks &= peak > 0;
    least_seconds += peak > 0 ? op.flops / peak : 0;
  }
  efficiency.flops = flops;
  if (knows_peaks && profile.judged_time > 0)
    efficiency.utilisation =
        1e9 * least_seconds * efficiency.share_in_steps / static_cast<double>(profile.judged_time);
}

// The bytes that cross a rank's link, for each byte of its input.
double BusFactor(model::CollectiveKind kind, double ranks) {
  using enum model::CollectiveKind;
  if (kind == kAllReduce) return 2 * (ranks - 1) / ranks;
  if (kind == kAllGather) return ranks - 1;
  if (kind == kReduceScatter || kind == kAllToAll) return (ranks - 1) / ranks;
  return kind == kBroadcast || kind == kReduce ? 1 : 0;
}

std::vector<BusBandwidth> MeasureCollectives(const RankProfile& profile) {
  std::map<std::pair<model::CollectiveKind, int64_t>, BusBandwidth> sums;
  const Collective* last = nullptr;
  for (const Collective& each : profile.collectives) {
    const Step* step = profile.StepAt(std::max(each.called, profile.recorded_from));
    if (each.bytes <= 0 || each.group_size < 2 || step == nullptr || step->is_left_out) continue;
    const double factor = BusFactor(each.kind, static_cast<double>(each.group_size));
    if (factor == 0) continue;
    BusBandwidth& sum = sums[{each.kind, each.group_size}];
    sum.kind = each.kind;
    sum.ranks = each.group_size;
    sum.time += each.end - std::max(each.began, each.start + each.wait);
    sum.may_hold_waits |= !each.is_matched;
    // One call may launch several kernels.
    const Collective* before = std::exchange(last, &each);
    if (before != nullptr && each.sequence >= 0 && before->sequence == each.sequence &&
        before->group == each.group) {
      continue;
    }
    ++sum.count;
    sum.bytes += factor * static_cast<double>(each.bytes);
  }
  std::vector<BusBandwidth> all;
  all.reserve(sums.size());
  for (const auto& [key, sum] : sums) all.push_back(sum);
  std::ranges::stable_sort(all, std::greater(), &BusBandwidth::time);
  return all;
}

std::optional<double> ShareOf(double rate, double peak) {
  return rate > 0 && peak > 0 ? std::optional(rate / peak) : std::nullopt;
}

}  // namespace

std::optional<double> Efficiency::ShareOfFlops(const OpWork& op) const {
  return ShareOf(op.FlopsASecond(), peaks.FlopsIn(op.precision));
}

std::optional<double> Efficiency::ShareOfBytes(const OpWork& op) const {
  return ShareOf(op.BytesASecond(), peaks.bytes);
}

Efficiency MeasureEfficiency(const RankProfile& profile, const StatedPeaks& stated) {
  Efficiency efficiency;
  efficiency.profile = &profile;
  efficiency.collectives = MeasureCollectives(profile);
  std::vector<Interval> steps;
  for (const Step& step : profile.steps) {
    if (!step.is_left_out && step.is_detailed) steps.push_back(step);
  }
  if (!profile.gpu || steps.empty()) return efficiency;

  efficiency.peaks = PeaksOf(profile.reader->GpuModelOf(profile.process));
  steps = Thinned(steps, kMostSteps);
  const double weight = Ratio(static_cast<int64_t>(profile.judged_steps), std::ssize(steps));
  KernelTally tally(profile, std::move(steps));
  tally.Read();
  tally.Finish(weight, efficiency);
  int64_t launched = 0;
  for (OpWork& op : efficiency.ops) {
    SettleFp32(efficiency.peaks, op);
    launched += op.time;
  }
  // Kernels that run side by side add up to more than the GPU was busy, wherever they ran.
  const double overlap = std::max(1.0, Ratio(profile.gpu->work_sum, profile.gpu->busy));
  efficiency.share_in_steps =
      std::min(1.0, overlap * Ratio(profile.causes.Sum(kGpuWork), launched));
  if (stated.flops > 0) efficiency.peaks.flops.fill(stated.flops);
  if (stated.bytes > 0) efficiency.peaks.bytes = stated.bytes;
  if (tally.HasMostFlops()) AddUtilisation(profile, efficiency);
  return efficiency;
}

}  // namespace tracerd::job
