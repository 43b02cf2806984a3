#include "trace/analysis/steps.h"

#include <algorithm>

#include "base/statistics.h"
#include "proto/step_leader.h"
#include "trace/analysis/idle_time.h"
#include "trace/analysis/intervals.h"
#include "trace/store/read_ahead.h"

namespace tracerd::analysis {
namespace {

StepRule RuleNamed(std::string_view name) {
  const auto* found = std::ranges::find(kStepRuleNames, name);
  return found != kStepRuleNames.end() ? static_cast<StepRule>(found - kStepRuleNames.begin())
                                       : StepRule::kExplicit;
}

// The stretch of recording that the time is in, or else the last one before it, or the first.
const model::Interval& StretchAt(std::span<const model::Interval> coverage, int64_t time) {
  const auto after = std::ranges::upper_bound(coverage, time, {}, &model::Interval::start);
  return after != coverage.begin() ? after[-1] : coverage.front();
}

}  // namespace

std::string_view Steps::RuleName() const {
  if (ranges.empty()) return {};
  return rule != StepRule::kNone ? kStepRuleNames[static_cast<size_t>(rule)] : "ProfilerStep";
}

int64_t Steps::MedianLength() const {
  std::vector<int64_t> lengths;
  for (const StepRange& step : ranges) {
    if (!step.is_partial && !step.is_start_up) lengths.push_back(step.length());
  }
  return Quantile(std::move(lengths), 0.5);
}

StepFinder::StepFinder(store::Trace& trace, uint32_t process)
    : trace_(trace),
      index_(process),
      process_(trace.processes()[process]),
      is_foreign_(trace.info().imported && trace.info().id.empty()),
      coverage_(trace.CoverageOf(process, "spans")) {
  if (coverage_.empty()) coverage_.push_back({trace.info().start, trace.info().end});
  // A probe's first reading shows that the job was running, long before its first op.
  for (const size_t block : trace.BlocksOf(process)) {
    if (trace.TrackOf(block).kind == model::TrackKind::kCounters)
      first_ = std::min(first_, trace.blocks()[block].from);
  }
}

void StepFinder::AddThread(const model::EventBlock& block) {
  if (block.events.empty()) return;
  first_ = std::min(first_, block.events.front().start);
  const bool has_choice = !process_.step_on.empty();
  int64_t optimizer_until = -model::kMaxTime;
  int64_t module_until = -model::kMaxTime;
  for (size_t row = 0; row < block.events.size(); ++row) {
    const model::Event& event = block.events[row];
    if (model::IsHostSpan(event.kind)) {
      if (has_choice || trace_.MeaningOf(event).Is(model::Role::kStep, model::Role::kOptimizer))
        AddSpan(block, row, optimizer_until);
    } else if (event.kind == model::EventKind::kStep) {
      if (trace_.strings()[event.name] != process_.step_rule) continue;
      marks_[kRecorded].push_back(
          {{event.start, event.start}, static_cast<int64_t>(event.value), 0, block.track});
    } else if (event.kind == model::EventKind::kModule && is_foreign_) {
      if (event.start >= module_until) AddEnd(kModule, event, event.name, block.track);
      module_until = std::max(module_until, event.end);
    }
  }
  threads_[block.track].spans += block.events.size();
}

void StepFinder::AddSpan(const model::EventBlock& block, size_t row, int64_t& optimizer_until) {
  const model::Event& span = block.events[row];
  const std::string& name = trace_.strings()[span.name];
  if (!process_.step_on.empty()) {
    if (name == process_.step_on) AddEnd(kChosen, span, span.name, block.track);
  } else if (trace_.MeaningOf(span).role == model::Role::kStep) {
    AddStepSpan(block, row);
  } else if (span.start >= optimizer_until && (is_foreign_ || process_.declared.contains(name))) {
    optimizer_until = span.end;
    AddEnd(kOptimizer, span, span.name, block.track);
  }
}

void StepFinder::AddStepSpan(const model::EventBlock& block, size_t row) {
  const model::Event& span = block.events[row];
  Thread& thread = threads_[block.track];
  if (thread.open_step.first != span.id) thread.open_step = {span.id, thread.spans + row};
  if (span.Has(model::Event::kContinues)) return;
  const auto after = std::ranges::partition_point(
      block.events, [&](const model::Event& event) { return event.start < span.end; });
  const std::string& name = trace_.strings()[span.name];
  const uint64_t until = thread.spans + std::max<size_t>(after - block.events.begin(), row + 1);
  marks_[process_.declared.contains(name) ? kDeclared : kProfiler].push_back(
      {{span.start, span.end},
       model::NumberOfStep(name),
       0,
       block.track,
       until - thread.open_step.second,
       span.Has(model::Event::kUnfinished | model::Event::kCut)});
}

void StepFinder::AddEnd(Source source, const model::Event& span, uint32_t object, uint32_t track) {
  const bool lacks_end = span.Has(model::Event::kContinues | model::Event::kUnfinished) ||
                         (span.Has(model::Event::kCut) && span.end >= coverage_.back().end);
  if (!lacks_end) marks_[source].push_back({{span.end, span.end}, std::nullopt, object, track});
}

// torch.profiler opens one more span after the last step(), and closes it as it stops. That one is
// known by being the last of its stretch, with far less in it than any of the others.
std::vector<StepRange> StepFinder::FromSpans(std::span<const Mark> marks) const {
  const auto is_last = [&](size_t i) {
    return i + 1 == marks.size() ||
           &StretchAt(coverage_, marks[i].start) != &StretchAt(coverage_, marks[i + 1].start);
  };
  std::optional<uint64_t> fewest;
  for (size_t i = 0; i < marks.size(); ++i) {
    if (!is_last(i) && !marks[i].is_cut)
      fewest = std::min(fewest.value_or(UINT64_MAX), marks[i].spans);
  }
  std::vector<StepRange> steps;
  int64_t reached = -model::kMaxTime;
  for (size_t i = 0; i < marks.size(); ++i) {
    const Mark& mark = marks[i];
    const int64_t start = std::max(mark.start, reached);
    reached = std::max(mark.end, start);
    steps.push_back({{start, reached},
                     mark.number.value_or(process_.first_step + std::ssize(steps)),
                     mark.is_cut || (is_last(i) && mark.spans * 2 < fewest.value_or(0))});
  }
  return steps;
}

std::vector<StepRange> StepFinder::FromEnds(std::span<const Mark> marks) const {
  std::vector<StepRange> steps;
  StepLeader<uint32_t> leader;
  for (const Mark& mark : marks) {
    if (!leader.EndsStep(mark.object)) continue;
    StepRange step{mark, mark.number.value_or(process_.first_step + std::ssize(steps))};
    if (steps.empty()) {
      step.start = std::min(process_.steps_from.value_or(first_), first_);
      // Only the agent knows that no step came before.
      step.is_start_up = step.number == 0 && mark.number && process_.overwritten == 0;
      step.is_partial = !process_.steps_from && !step.is_start_up;
    } else {
      step.start = std::max(steps.back().end, StretchAt(coverage_, step.end).start);
      step.is_partial = step.start != steps.back().end;
    }
    step.start = std::min(step.start, step.end);
    steps.push_back(step);
  }
  return steps;
}

// A flight recorder has ops and kernels in only some steps by design, and its other steps are
// whole.
void StepFinder::MarkUncovered(std::vector<StepRange>& steps) const {
  if (!trace_.info().trigger.empty()) return;
  for (const char* source : {"ops", "gpu", "kernels"}) {
    const auto stated = process_.coverage.find(source);
    if (stated == process_.coverage.end() || stated->second.empty()) continue;
    for (StepRange& step : steps)
      step.is_partial |= !step.is_start_up && !Covers(stated->second, step);
  }
}

Steps StepFinder::Finish() {
  Steps steps;
  auto* const marks = std::ranges::find_if(marks_, [](const auto& each) { return !each.empty(); });
  const auto source = static_cast<Source>(marks - marks_.begin());
  if (source == kSources || (!process_.step_on.empty() && source != kChosen)) return steps;
  // A file can have its steps under another pid than the work, and then they say nothing of it.
  uint64_t events = 0;
  for (const size_t block : trace_.BlocksOf(index_)) events += trace_.blocks()[block].events;
  if (source == kProfiler && events == marks->size() && trace_.processes().size() > 1) return steps;
  std::ranges::stable_sort(*marks, {}, &Mark::start);
  steps.rule = std::array{StepRule::kNamed, StepRule::kNamed,     RuleNamed(process_.step_rule),
                          StepRule::kNone,  StepRule::kOptimizer, StepRule::kModule}[source];
  steps.are_spans = source == kDeclared || source == kProfiler;
  steps.are_recorded = source == kRecorded;
  steps.ranges = steps.are_spans ? FromSpans(*marks) : FromEnds(*marks);
  MarkUncovered(steps.ranges);

  std::map<uint32_t, size_t> by_track;
  for (const Mark& mark : *marks) ++by_track[mark.track];
  const auto most = std::ranges::max_element(by_track, {}, [](auto each) { return each.second; });
  steps.tid = trace_.tracks()[most->first].tid;
  // A flight recorder has too few samples and ops to tell when a server was idle.
  if (steps.rule == StepRule::kModule && trace_.info().trigger.empty())
    LeaveOutIdleTime(trace_, index_, steps);
  return steps;
}

Steps FindSteps(store::Trace& trace, uint32_t process) {
  StepFinder finder(trace, process);
  for (const size_t block : trace.BlocksOf(process)) {
    if (trace.TrackOf(block).kind == model::TrackKind::kThread)
      finder.AddThread(*store::ReadShared(trace, block));
  }
  return finder.Finish();
}

std::optional<int64_t> StepAt(std::span<const StepRange> steps, int64_t time) {
  const StepRange* step = IntervalAt(steps, time);
  return step != nullptr ? std::optional(step->number) : std::nullopt;
}

}  // namespace tracerd::analysis
