#include "trace/diff/diff.h"

#include <cmath>
#include <map>
#include <numeric>

#include "trace/diff/step_samples.h"
#include "trace/explain/statistics.h"
#include "trace/explain/wording.h"
#include "trace/store/trace.h"

namespace tracerd {
namespace {

constexpr size_t kBatches = 8;
// A row must change by this much of itself, since memory lies differently in each process.
constexpr double kLeastOfRow = 0.05;
constexpr double kLeastOfRowInFewSteps = 0.25;
constexpr double kLeastOfStep = 0.01;
constexpr double kLeastChange = 0.015;

using Series = std::vector<double>;

struct Row {
  Change change;
  bool is_op = true;  // all of it
  bool is_loader = false;
  std::array<Series, 2> times;  // in each sampled step of each run
  std::array<double, 2> calls{};
};
using Rows = std::map<std::tuple<DiffBy, bool, std::string, std::string, uint32_t>, Row>;

void AddCell(Rows& rows, const Cell& cell, size_t run, const std::array<size_t, 2>& steps) {
  const bool on_gpu = !cell.kernel.empty();
  const auto add = [&](DiffBy by, const std::string& name, const Place& place) {
    Row& row = rows[{by, on_gpu, name, place.file, place.line}];
    row.change.by = by;
    row.change.on_gpu = on_gpu;
    row.change.name = name;
    row.change.place = place;
    // A module is mostly its ops, though it has some Python of its own.
    row.is_op &= cell.is_op || by == DiffBy::kModule;
    row.is_loader |= cell.is_loader;
    row.calls[run] += cell.calls;
    for (size_t each = 0; each < 2; ++each) row.times[each].resize(steps[each]);
    for (size_t i = 0; i < steps[run]; ++i) row.times[run][i] += cell.times[i];
  };
  add(DiffBy::kSite, cell.name, cell.place);
  add(DiffBy::kOp, cell.name, {});
  if (on_gpu) add(DiffBy::kKernel, cell.kernel, {});
  if (!cell.place.empty()) add(DiffBy::kLine, "", cell.place);
  // A module holds its submodules' time.
  for (size_t end = 0; end < cell.module.size(); ++end) {
    end = std::min(cell.module.find('.', end), cell.module.size());
    add(DiffBy::kModule, cell.module.substr(0, end), {});
  }
}

double Mean(const Series& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Of pairs of a value and its weight.
double WeightedMedian(std::vector<std::pair<double, double>> values) {
  std::sort(values.begin(), values.end());
  double left = 0;
  for (const auto& [value, weight] : values) left += weight / 2;
  for (const auto& [value, weight] : values) {
    if ((left -= weight) <= 0) return value;
  }
  return 1;
}

// How fast the machine was in each step, by most of the ops that both runs call equally often. A
// shared machine wanders by more than the regressions that matter, but it slows all ops together.
std::array<Series, 2> FindPaces(const Rows& rows, const std::array<size_t, 2>& steps) {
  constexpr size_t kFewestWitnesses = 5;
  std::vector<std::pair<const Row*, double>> witnesses;
  for (const auto& [key, row] : rows) {
    if (row.change.by != DiffBy::kSite || row.change.on_gpu || !row.is_op) continue;
    const double usual = Median(row.times[0]);
    if (usual > 0 && std::abs(row.calls[0] - row.calls[1]) < 0.01 * row.calls[0]) {
      witnesses.emplace_back(&row, usual);
    }
  }
  std::array paces = {Series(steps[0], 1), Series(steps[1], 1)};
  if (witnesses.size() < kFewestWitnesses) return paces;
  double all = 0;
  for (const auto& [row, usual] : witnesses) all += usual;
  // Large ops say most about large ops, but none may outvote the rest: it could be the regression.
  std::vector<double> sizes;
  sizes.reserve(witnesses.size());
  for (const auto& [row, usual] : witnesses) sizes.push_back(usual);
  std::sort(sizes.rbegin(), sizes.rend());
  const double cap = std::min(all / 20, sizes[kFewestWitnesses - 1]);
  for (size_t run = 0; run < 2; ++run) {
    for (size_t i = 0; i < steps[run]; ++i) {
      std::vector<std::pair<double, double>> ratios;
      for (const auto& [row, usual] : witnesses) {
        const double time = row->times[run][i];
        if (time > 0) ratios.emplace_back(time / usual, std::min(usual, cap));
      }
      paces[run][i] = WeightedMedian(std::move(ratios));
    }
  }
  return paces;
}

struct Level {
  double value = 0;
  double error = 0;
};

// Neighbouring steps share their noise, so the error comes from how stretches of the run differ.
Level LevelOf(const Series& times, bool by_mean) {
  const auto centre = [&](const Series& values) { return by_mean ? Mean(values) : Median(values); };
  const size_t count = std::min(kBatches, times.size());
  Series batches;
  for (size_t i = 0; i < count; ++i) {
    batches.push_back(
        centre({times.begin() + static_cast<ptrdiff_t>(i * times.size() / count),
                times.begin() + static_cast<ptrdiff_t>((i + 1) * times.size() / count)}));
  }
  const double mean = Mean(batches);
  double squares = 0;
  for (const double batch : batches) squares += (batch - mean) * (batch - mean);
  const auto size = static_cast<double>(count);
  return {centre(times), count > 1 ? std::sqrt(squares / (size - 1) / size) : 0};
}

class Comparison {
 public:
  Comparison(const StepSamples& before, const StepSamples& after)
      : runs_{&before, &after}, steps_{before.lengths.size(), after.lengths.size()} {
    for (size_t run = 0; run < 2; ++run) {
      for (const Cell& cell : runs_[run]->cells) AddCell(rows_, cell, run, steps_);
    }
    paces_ = FindPaces(rows_, steps_);
  }

  StepDiff Run() {
    diff_.kind = runs_[1]->kind;
    diff_.steps_before = runs_[0]->steps;
    diff_.steps_after = runs_[1]->steps;
    diff_.before = Median(runs_[0]->lengths);
    diff_.after = Median(runs_[1]->lengths);
    diff_.pace = Median(paces_[1]) / Median(paces_[0]);
    for (auto& [key, row] : rows_) Measure(row);
    const bool has_gpu = runs_[0]->has_gpu || runs_[1]->has_gpu;
    if (has_gpu || step_ == 0) step_ = diff_.before;
    for (const auto& [key, row] : rows_) {
      const double delta = std::abs(static_cast<double>(row.change.delta()));
      const double least = static_cast<double>(step_) * (IsUneven(row) ? 10 : 1) * kLeastOfStep;
      if (delta > static_cast<double>(row.change.noise) && delta >= least) {
        diff_.changes.push_back(row.change);
      }
    }
    std::stable_sort(
        diff_.changes.begin(), diff_.changes.end(),
        [](const Change& a, const Change& b) { return std::abs(a.delta()) > std::abs(b.delta()); });
    diff_.change = has_gpu ? ChangeWithGpu() : LargestNet(false);
    if (std::abs(Ratio(diff_.change, step_)) < kLeastChange) diff_.change = 0;
    if (diff_.change == 0 && !HasOpposites()) diff_.changes.clear();
    diff_.share = Ratio(diff_.change, step_);
    Describe();
    return std::move(diff_);
  }

 private:
  // A median would miss what happens in only some steps.
  static bool IsUneven(const Row& row) {
    return row.is_loader ||
           std::any_of(row.times.begin(), row.times.end(),
                       [](const Series& times) { return Median(times) == 0 && Mean(times) > 0; });
  }

  void Measure(Row& row) {
    const bool is_paced = !row.change.on_gpu;
    const bool is_uneven = IsUneven(row);
    std::array<Level, 2> levels;
    for (size_t run = 0; run < 2; ++run) {
      Series times = row.times[run];
      for (size_t i = 0; is_paced && i < times.size(); ++i) times[i] /= paces_[run][i];
      levels[run] = LevelOf(times, is_uneven);
    }
    double least = std::min(steps_[0], steps_[1]) < 3 ? kLeastOfRowInFewSteps : kLeastOfRow;
    // Not all ops follow the machine's pace alike, and waiting does not follow it at all.
    if (is_paced) least += std::abs(std::log(diff_.pace)) * (row.is_op ? 0.5 : 1.2);
    if (!row.is_op) least += is_uneven ? 0.5 : 0.15;
    const double noise = least * std::min(levels[0].value, levels[1].value) +
                         3 * std::hypot(levels[0].error, levels[1].error);
    row.change.before = std::llround(levels[0].value);
    row.change.after = std::llround(levels[1].value);
    row.change.noise = std::llround(noise);
    row.change.calls_before = row.calls[0];
    row.change.calls_after = row.calls[1];
    if (row.change.by == DiffBy::kOp && is_paced) step_ += row.change.before;
  }

  bool IsInsideChangedModule(const Change& inner) const {
    return std::any_of(diff_.changes.begin(), diff_.changes.end(), [&](const Change& outer) {
      return outer.by == DiffBy::kModule && outer.on_gpu == inner.on_gpu &&
             inner.name.starts_with(outer.name + '.');
    });
  }

  // Each table holds the same time. The one that is cut where the change is sees most of it.
  int64_t LargestNet(bool on_gpu) const {
    std::array<int64_t, kDiffByNames.size()> nets{};
    for (const Change& change : diff_.changes) {
      const bool is_counted = change.by == DiffBy::kModule && IsInsideChangedModule(change);
      if (change.on_gpu == on_gpu && !is_counted)
        nets[static_cast<size_t>(change.by)] += change.delta();
    }
    // Work that moved from one row to another may pass for noise in one of the two.
    int64_t whole = 0;
    for (const auto& [key, row] : rows_) {
      if (row.change.by == DiffBy::kOp && row.change.on_gpu == on_gpu) whole += row.change.delta();
    }
    return whole > 0 ? std::min(whole, *std::max_element(nets.begin(), nets.end()))
                     : std::max(whole, *std::min_element(nets.begin(), nets.end()));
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
    const std::string step =
        fmt::format("step {} -> {}", FormatDuration(diff_.before), FormatDuration(diff_.after));
    if (diff_.change == 0) {
      diff_.text = "no change beyond noise: " + step;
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
          Clause("from", top->place));
    }
    if (!diff_.module.empty()) diff_.text += ", in module " + diff_.module;
  }

  std::array<const StepSamples*, 2> runs_;
  std::array<size_t, 2> steps_;
  Rows rows_;
  std::array<Series, 2> paces_;
  int64_t step_ = 0;  // the first run's, without what interrupted it
  StepDiff diff_;
};

std::string WithoutLine(const std::string& kind) { return kind.substr(0, kind.rfind(':')); }

void AddNotes(std::span<Trace> before, std::span<Trace> after, Diff& diff) {
  const StepDiff& main = diff.kinds.front();
  if (std::abs(std::log(main.pace)) > 0.05) {
    diff.notes.push_back(fmt::format(
        "the ops that did not change took {:.2f} times as long in the second run. That is put down "
        "to the machine, or to a setting such as the number of threads, and is not counted",
        main.pace));
  }
  if (std::min(main.steps_before, main.steps_after) < kBatches) {
    diff.notes.emplace_back("with so few steps only large changes show; record 50 or more");
  }
  if (before.front().info().sources != after.front().info().sources) {
    diff.notes.emplace_back("the runs were recorded with different sources, whose costs differ");
  }
  uint64_t lost = 0;
  for (const std::span<Trace> run : {before, after}) {
    for (const Trace& trace : run) lost += trace.CountLost();
  }
  if (lost != 0)
    diff.notes.push_back(Plural(lost, "event") + " lost, which may look like a change");
}

}  // namespace

absl::StatusOr<Diff> Compare(std::span<Trace> before, std::span<Trace> after) {
  ASSIGN_OR_RETURN(std::vector<StepSamples> first, SampleSteps(before));
  ASSIGN_OR_RETURN(const std::vector<StepSamples> second, SampleSteps(after));
  Diff diff;
  if (first.empty() || second.empty()) return diff;
  std::vector<bool> is_used(first.size());
  for (const StepSamples& kind : second) {
    size_t same = 0;
    while (same < first.size() &&
           (is_used[same] || WithoutLine(first[same].kind) != WithoutLine(kind.kind))) {
      ++same;
    }
    if (same == first.size() && diff.kinds.empty()) same = 0;
    if (same == first.size()) {
      diff.notes.push_back("only the second run has steps of the kind " + kind.kind);
      continue;
    }
    is_used[same] = true;
    AlignLines(first[same], kind);
    diff.kinds.push_back(Comparison(first[same], kind).Run());
  }
  AddNotes(before, after, diff);
  return diff;
}

}  // namespace tracerd
