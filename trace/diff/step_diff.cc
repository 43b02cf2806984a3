#include "trace/diff/step_diff.h"

#include "base/statistics.h"
#include "trace/diff/pace.h"
#include "trace/explain/wording.h"

namespace tracerd::diff {
namespace {

constexpr double kLeastChangeOfPace = 0.07;
constexpr double kLeastOfStep = 0.01;
constexpr double kLeastOfStepIfUneven = 0.10;
constexpr double kLeastChange = 0.015;
// Sharing a core's other hardware thread can slow every op by this much.
constexpr double kLargestWander = 1.7;
constexpr double kLeastInconclusive = 0.05;

using Rows = std::map<std::tuple<DiffBy, bool, std::string, std::string, uint32_t>, Row>;

int64_t MeanLength(const StepSamples& run) {
  return std::llround(Mean({run.lengths.begin(), run.lengths.end()}));
}

Series OwnLengths(const StepSamples& run) {
  Series lengths;
  for (size_t i = 0; i < run.lengths.size(); ++i)
    lengths.push_back(static_cast<double>(run.lengths[i] - run.core_waits[i]));
  return lengths;
}

class Comparison {
 public:
  Comparison(const StepSamples& before, const StepSamples& after)
      : runs_{&before, &after}, steps_{before.lengths.size(), after.lengths.size()} {
    const std::vector<ReferenceOp> references = FindReferenceOps(runs_, steps_);
    paces_ = FindPaces(references, steps_);
    diff_.pace = Median(paces_[1]) / Median(paces_[0]);
    for (size_t run = 0; run < 2; ++run) {
      diff_.core_wait[run] =
          1 - Mean(OwnLengths(*runs_[run])) / std::max<double>(MeanLength(*runs_[run]), 1);
      is_machine_busy_ |= diff_.core_wait[run] >= kShareOfABusyMachine;
    }
    if (IsPaceTheJobs()) {
      for (double& each : paces_[1]) each /= diff_.pace;
      diff_.pace = 1;
    }
    drift_ = std::abs(std::log(diff_.pace)) / 2;
    drifts_ = FindDrifts(references, paces_, drift_);
    for (size_t run = 0; run < 2; ++run) {
      for (const Cell& cell : runs_[run]->cells) AddCell(cell, run);
    }
  }

  StepDiff Run() {
    diff_.kind = runs_[1]->kind;
    diff_.steps_before = runs_[0]->steps;
    diff_.steps_after = runs_[1]->steps;
    diff_.before = Median(runs_[0]->lengths);
    diff_.after = Median(runs_[1]->lengths);
    for (auto& [key, row] : rows_) Measure(row);
    const bool has_gpu = runs_[0]->has_gpu || runs_[1]->has_gpu;
    if (has_gpu || step_ == 0) step_ = diff_.before;
    for (auto& [key, row] : rows_) {
      const int64_t delta = std::abs(row.change.delta());
      row.has_changed =
          delta > row.change.noise &&
          Ratio(delta, step_) >= (row.is_uneven ? kLeastOfStepIfUneven : kLeastOfStep);
      if (row.has_changed) diff_.changes.push_back(row.change);
      is_by_mean_ |= row.has_changed && row.is_uneven;
    }
    if (is_by_mean_) {
      diff_.before = MeanLength(*runs_[0]);
      diff_.after = MeanLength(*runs_[1]);
      if (has_gpu) step_ = diff_.before;
    }
    std::stable_sort(
        diff_.changes.begin(), diff_.changes.end(),
        [](const Change& a, const Change& b) { return std::abs(a.delta()) > std::abs(b.delta()); });
    diff_.change = has_gpu ? ChangeWithGpu() : LargestNet(false);
    CompareOwnTimes();
    if (std::abs(Ratio(diff_.change, step_)) < kLeastChange) diff_.change = 0;
    if (diff_.change == 0 && !HasOpposites()) diff_.changes.clear();
    diff_.share = Ratio(diff_.change, step_);
    diff_.largest_share = std::max(diff_.largest_share, diff_.share);
    diff_.is_inconclusive &= diff_.change == 0;
    Describe();
    return std::move(diff_);
  }

 private:
  // Every op alike has changed, and not because the machine has. Views show which it is, as they
  // follow the machine's speed, and neither the input nor the number of threads.
  bool IsPaceTheJobs() const {
    const double change = std::log(diff_.pace);
    if (const std::optional<double> views = PaceOfViews(*runs_[0], *runs_[1]);
        views && change != 0) {
      const double explained = std::log(*views) / change;
      if (explained > 0.5) return false;
      if (std::abs(explained) < 0.25 && std::abs(change) > kLeastChangeOfPace && !is_machine_busy_)
        return true;
    }
    const double wander =
        ToleranceFromData(paces_, std::log(kLargestWander)) +
        3 * std::hypot(LevelOf(paces_[0], false).error, LevelOf(paces_[1], false).error);
    return !is_machine_busy_ && std::abs(change) > wander;
  }

  // The steps as measured, less only their waits for a core, bound the change both ways.
  void CompareOwnTimes() {
    // When each wait was is known only roughly, but their sum is exact.
    const bool by_mean = is_by_mean_ || is_machine_busy_;
    const Level before = LevelOf(OwnLengths(*runs_[0]), by_mean);
    const Level after = LevelOf(OwnLengths(*runs_[1]), by_mean);
    if (before.value <= 0) return;
    const double error = 2 * std::hypot(before.error, after.error);
    diff_.largest_share = (after.value - before.value + error) / before.value;
    diff_.is_inconclusive =
        std::abs(after.value - before.value) + error > kLeastInconclusive * before.value;
    if (!is_machine_busy_) return;
    // Long ops are interrupted more often than short ones, which looks like a change in them.
    const double own = diff_.change > 0 ? after.value / std::max(diff_.pace, 1.0) - before.value
                                        : before.value - after.value / std::min(diff_.pace, 1.0);
    const auto most = static_cast<int64_t>(own > error + drift_ * before.value ? own : 0);
    diff_.change = std::clamp(diff_.change, -most, most);
  }

  double ToleranceOf(const Cell& cell, double time) const {
    if (cell.on_gpu()) return kToleranceBesidePeers;
    // Waiting does not follow the machine's pace at all.
    if (!cell.is_op) return kToleranceOfShortOps + 2 * drift_;
    return (time < kShortOp * cell.calls ? kToleranceOfShortOps : kToleranceOfLongOps) + drift_;
  }

  void AddCell(const Cell& cell, size_t run) {
    const bool on_gpu = cell.on_gpu();
    const double time = cell.usual;
    const auto drift = on_gpu ? drifts_.end() : drifts_.find(cell.name);
    const auto add = [&](DiffBy by, const std::string& name, const job::Place& place) {
      Row& row = rows_[{by, on_gpu, name, place.file, place.line}];
      row.change.by = by;
      row.change.on_gpu = on_gpu;
      row.change.name = name;
      row.change.place = place;
      // A module is compared with the others that run its ops.
      const bool has_peers = by == DiffBy::kModule && drift != drifts_.end();
      row.Add(cell, run, has_peers && run == 1 ? 1 / drift->second : 1);
      row.weight += time;
      row.tolerated += time * (has_peers ? kToleranceBesidePeers : ToleranceOf(cell, time));
    };
    // A run without samples has its gaps among all its time outside ops.
    const bool has_line = !cell.is_gap || (runs_[0]->has_samples && runs_[1]->has_samples);
    add(DiffBy::kSite, cell.name, has_line ? cell.place : job::Place{});
    add(DiffBy::kOp, cell.name, {});
    if (on_gpu) add(DiffBy::kKernel, cell.kernel, {});
    if (!cell.place.empty() && has_line) add(DiffBy::kLine, "", cell.place);
    // A module holds its submodules' time.
    for (size_t end = 0; end < cell.module.size(); ++end) {
      end = std::min(cell.module.find('.', end), cell.module.size());
      add(DiffBy::kModule, cell.module.substr(0, end), {});
    }
  }

  // A median would miss what happens in only some steps.
  static bool IsUneven(const Series& times) { return Median(times) == 0 && Mean(times) > 0; }

  void Measure(Row& row) {
    const bool is_paced = !row.change.on_gpu;
    Times times = row.AddUp(steps_);
    // A loader's wait is often in only some steps, which a median would miss.
    const bool is_ragged = std::ranges::any_of(
        times, [](const Series& each) { return Mean(each) > 1.25 * Median(each); });
    row.is_uneven = (row.is_loader && is_ragged) || std::ranges::any_of(times, IsUneven);
    const auto level_of = [&](const Times& series) {
      return std::array{LevelOf(series[0], row.is_uneven), LevelOf(series[1], row.is_uneven)};
    };
    const Times paced = {AtOnePace(times[0], paces_[0]), AtOnePace(times[1], paces_[1])};
    const auto change_of = [&](const Times& series) {
      const std::array<Level, 2> both = level_of(series);
      return std::abs(both[1].value - both[0].value);
    };
    // A wait may or may not follow the machine's pace, so it has changed only by the lesser.
    const bool may_be_wait = row.is_loader || row.is_blocked;
    if (is_paced && (!may_be_wait || change_of(paced) < change_of(times))) times = paced;
    const std::array<Level, 2> levels = level_of(times);
    double least = row.weight > 0 ? row.tolerated / row.weight : 0;
    // Beside a GPU, time outside ops holds the wait for it, and restates its change.
    const bool may_restate = is_paced && !may_be_wait && (runs_[0]->has_gpu || runs_[1]->has_gpu);
    // At another pace, the spread within a run says little.
    least = row.is_uneven ? std::max(least, kToleranceOfShortOps)
            : may_restate
                ? least
                : std::min(least, ToleranceFromData(times, least) + (may_be_wait ? 0 : 2 * drift_));
    if (std::min(steps_[0], steps_[1]) < 3) least += kToleranceInFewSteps;
    const double noise = least * std::min(levels[0].value, levels[1].value) +
                         3 * std::hypot(levels[0].error, levels[1].error);
    row.change.before = std::llround(levels[0].value);
    row.change.after = std::llround(levels[1].value);
    row.change.noise = std::llround(noise);
    row.change.calls_before = row.calls[0];
    row.change.calls_after = row.calls[1];
    if (row.change.by == DiffBy::kOp && is_paced) step_ += row.change.before;
  }

  // Each table holds the same time. The one that is cut where the change is sees most of it.
  int64_t LargestNet(bool on_gpu) const {
    std::array<int64_t, kDiffByNames.size()> nets{};
    std::array<int64_t, kDiffByNames.size()> in_gaps{};
    std::array<bool, kDiffByNames.size()> has_changed{};
    std::string counted_module;  // its submodules follow it
    for (const auto& [key, row] : rows_) {
      const Change& change = row.change;
      if (change.on_gpu != on_gpu) continue;
      has_changed[static_cast<size_t>(change.by)] |= row.has_changed;
      // Work that moved between rows may be too little in one of them to count as a change.
      // Rows that are too small to be listed add up.
      const bool is_beyond_noise = !row.is_uneven && std::abs(change.delta()) > change.noise;
      if (!row.has_changed && !is_beyond_noise && row.HasSameCalls()) continue;
      if (change.by == DiffBy::kModule) {
        if (change.name.starts_with(counted_module + '.')) continue;
        counted_module = change.name;
      }
      (row.is_gap ? in_gaps : nets)[static_cast<size_t>(change.by)] += change.delta();
    }
    // Time can move between a gap's row and the rest of the time outside ops.
    if (const auto outside = rows_.find({DiffBy::kOp, on_gpu, kOutsideOps, {}, 0});
        outside != rows_.end()) {
      const int64_t all = outside->second.change.delta();
      for (size_t i = 0; i < nets.size(); ++i)
        nets[i] += std::clamp(in_gaps[i], std::min<int64_t>(all, 0), std::max<int64_t>(all, 0));
    }
    int64_t largest = 0;
    for (size_t i = 0; i < nets.size(); ++i) {
      if (has_changed[i] && std::abs(nets[i]) > std::abs(largest)) largest = nets[i];
    }
    return largest;
  }

  // Host and GPU overlap, so their changes need not add up. The step itself has to show it.
  int64_t ChangeWithGpu() const {
    const int64_t measured = diff_.after - diff_.before;
    const auto along = [&](int64_t net) { return (net > 0) == (measured > 0) ? std::abs(net) : 0; };
    const int64_t explained = along(LargestNet(false)) + along(LargestNet(true));
    return std::clamp(measured, -explained, explained);
  }

  // Large changes that cancel out are still worth seeing.
  bool HasOpposites() const {
    return !diff_.changes.empty() && Ratio(std::abs(diff_.changes.front().delta()), step_) >= 0.05;
  }

  const Change* Largest(DiffBy by) const {
    for (const Change& change : diff_.changes) {
      if (change.by == by && (change.delta() > 0) == (diff_.change > 0)) return &change;
    }
    return nullptr;
  }

  // The innermost module that has most of the change.
  void NameModule() {
    const Change* module = Largest(DiffBy::kModule);
    if (module == nullptr || module->delta() * 2 / diff_.change < 1) return;
    const int64_t whole = module->delta();
    for (const Change& inner : diff_.changes) {
      const bool is_deeper =
          inner.by == DiffBy::kModule && inner.name.starts_with(module->name + '.');
      if (is_deeper && inner.delta() * 4 / whole >= 3) module = &inner;
    }
    diff_.module = module->name;
  }

  void Describe() {
    const std::string step = fmt::format("{}step {} -> {}", is_by_mean_ ? "mean " : "",
                                         FormatDuration(diff_.before), FormatDuration(diff_.after));
    if (diff_.change == 0) {
      diff_.text = (diff_.is_inconclusive ? "inconclusive: " : "no change beyond noise: ") + step;
      if (diff_.is_inconclusive)
        diff_.text += is_machine_busy_ ? ", on a busy machine"
                                       : ", which may be noise or the machine's speed";
      return;
    }
    const double measured = Ratio(diff_.after - diff_.before, diff_.before);
    const bool agrees = std::abs(measured - diff_.share) <= 0.01 + 0.2 * std::abs(diff_.share);
    const int64_t whole = std::abs(agrees ? diff_.after - diff_.before : diff_.change);
    diff_.text = fmt::format("{} ({:+.0f}%{})", step, 100 * (agrees ? measured : diff_.share),
                             agrees ? "" : " without noise");
    NameModule();
    const Change* top = Largest(DiffBy::kSite);
    for (const DiffBy by : {DiffBy::kOp, DiffBy::kLine, DiffBy::kKernel}) {
      const Change* wider = Largest(by);
      const bool is_better =
          wider != nullptr && (top == nullptr || wider->delta() / top->delta() >= 2);
      if (is_better) top = wider;
    }
    if (top != nullptr) {
      const int64_t more = std::llround(top->calls_after - top->calls_before);
      const int64_t part = std::abs(top->delta());
      diff_.text += fmt::format(
          "; {} {} is {}{}{}", part < whole ? FormatDuration(part) + " of the" : "the",
          FormatDuration(whole), top->name.empty() ? "one line" : top->name,
          more != 0 ? fmt::format(", {} per step",
                                  Plural(std::abs(more), more > 0 ? "new call" : "dropped call"))
                    : "",
          explain::Clause("from", top->place));
    }
    if (!diff_.module.empty()) diff_.text += ", in module " + diff_.module;
  }

  std::array<const StepSamples*, 2> runs_;
  Counts steps_;
  Rows rows_;
  std::array<Series, 2> paces_;
  double drift_ = 0;  // how far an op's pace may be from the machine's, as a logarithm
  std::map<std::string, double> drifts_;
  int64_t step_ = 0;         // the first run's, without what interrupted it
  bool is_by_mean_ = false;  // as what changed is not in every step
  bool is_machine_busy_ = false;
  StepDiff diff_;
};

}  // namespace

StepDiff CompareSteps(const StepSamples& before, const StepSamples& after) {
  return Comparison(before, after).Run();
}

}  // namespace tracerd::diff
