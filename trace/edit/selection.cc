#include "trace/edit/selection.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "trace/analysis/steps.h"
#include "trace/edit/trace_copier.h"
#include "trace/model/kineto_names.h"
#include "trace/model/source_names.h"

namespace tracerd::edit {
namespace {

// Such as "0-3, 7".
std::string ListNumbers(const std::set<int64_t>& numbers) {
  constexpr size_t kMaxListedBytes = 200;
  std::string text;
  for (auto at = numbers.begin(); at != numbers.end(); ++at) {
    if (text.size() > kMaxListedBytes) return text + " and more";
    const int64_t first = *at;
    while (std::next(at) != numbers.end() && *std::next(at) == *at + 1) ++at;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", first);
    if (*at != first) text += fmt::format("-{}", *at);
  }
  return text.empty() ? "none" : text;
}

class Selector {
 public:
  Selector(std::span<store::Trace> all, const Selection& selection) : selection_(selection) {
    for (store::Trace& trace : all) {
      if (selection.redact) redactor_.Study(trace);
      if (trace.blocks().empty()) continue;
      start_ = std::min(start_, trace.info().start);
      end_ = std::max(end_, trace.info().end);
    }
    if (start_ > end_) start_ = end_ = 0;
    if (selection.from) times_.from = std::min(start_ + *selection.from, model::kMaxTime);
    if (selection.to) times_.to = std::min(start_ + *selection.to, model::kMaxTime);
  }

  absl::StatusOr<store::Trace> Copy(std::span<store::Trace> traces, const Progress& progress) {
    ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
    store::TraceWriter writer(scratch.get());
    model::TraceBuilder builder;
    kept_ = {model::kMaxTime, -model::kMaxTime};
    size_t processes = 0;
    for (store::Trace& trace : traces) {
      TraceCopier copier(trace, selection_, selection_.redact ? &redactor_ : nullptr, builder,
                         writer);
      for (uint32_t process = 0; process < trace.processes().size(); ++process) {
        const std::optional<TimeWindow> window = Choose(trace, process);
        if (window) RETURN_IF_ERROR(copier.CopyProcess(process, *window));
      }
      processes += trace.processes().size();
      if (progress) progress(&trace - traces.data() + 1, traces.size());
    }
    builder.EditInfo() = MergeInfo(traces, builder.processes().size() == processes);
    RETURN_IF_ERROR(writer.Write(builder.TakeBatch()));
    RETURN_IF_ERROR(writer.Finish());
    return store::Trace::Open(std::move(scratch), traces.front().name());
  }

  absl::Status ExplainWhyEmpty() const {
    const auto none = [](const std::string& why) { return absl::NotFoundError(why + '.'); };
    if (!has_process_ && selection_.pid && !pids_.contains(*selection_.pid)) {
      return none("no process has that pid. There are: " + ListNumbers(pids_));
    }
    if (!has_process_)
      return none("no chosen process has that rank. There are: " + ListNumbers(ranks_));
    if (selection_.steps && !has_step_) {
      return none("no step has that number. There are: " + ListNumbers(steps_));
    }
    return none(fmt::format("the filters leave no event. The trace lasts {}; see `tracectl info`",
                            FormatDuration(end_ - start_)));
  }

 private:
  std::optional<TimeWindow> Choose(store::Trace& trace, uint32_t index) {
    const model::Process& process = trace.processes()[index];
    pids_.insert(process.pid);
    if (selection_.pid.value_or(process.pid) != process.pid) return std::nullopt;
    if (process.rank) ranks_.insert(*process.rank);
    if (!selection_.ranks.empty() && !selection_.ranks.contains(process.rank)) return std::nullopt;
    has_process_ = true;
    TimeWindow window = times_;
    if (selection_.steps) {
      const TimeWindow steps = WindowOfSteps(trace, index, *selection_.steps);
      window = {std::max(window.from, steps.from), std::min(window.to, steps.to)};
    }
    if (window.from >= window.to) return std::nullopt;
    kept_.from = std::min(kept_.from, std::max(window.from, trace.info().start));
    kept_.to = std::max(kept_.to, std::min(window.to, trace.info().end));
    return window;
  }

  // A process with no steps, such as a DataLoader's worker, follows its parent.
  TimeWindow WindowOfSteps(store::Trace& trace, uint32_t process,
                           std::pair<int64_t, int64_t> numbers) {
    std::vector<analysis::StepRange> steps = analysis::FindSteps(trace, process).ranges;
    for (uint32_t other = 0; steps.empty() && other < trace.processes().size(); ++other) {
      if (trace.processes()[other].pid == trace.processes()[process].parent_pid) {
        steps = analysis::FindSteps(trace, other).ranges;
      }
    }
    TimeWindow window{model::kMaxTime, -model::kMaxTime};
    for (const analysis::StepRange& step : steps) {
      steps_.insert(step.number);
      if (step.number < numbers.first || step.number > numbers.second) continue;
      has_step_ = true;
      window = {std::min(window.from, step.start), std::max(window.to, step.end)};
    }
    return window;
  }

  model::TraceInfo MergeInfo(std::span<const store::Trace> traces, bool has_every_process) const {
    model::TraceInfo info = traces.front().info();
    for (const store::Trace& trace : traces.subspan(1)) {
      const model::TraceInfo& other = trace.info();
      if (other.host != info.host) info.host.clear();
      info.warnings.insert(info.warnings.end(), other.warnings.begin(), other.warnings.end());
      info.imported_keys.erase(model::kineto::kBaseTimeKey);
      info.imported_keys.erase("distributedInfo");
    }
    if (traces.size() > 1 || !has_every_process)
      info.imported_keys.erase(model::kineto::kEventsKey);
    info.start = kept_.from <= kept_.to ? kept_.from : start_;
    info.end = std::max(info.start, kept_.to);
    if (selection_.sources != kAllSources) {
      const std::vector<std::string> wanted = model::SourceNames(selection_.sources);
      std::erase_if(info.sources, [&](const std::string& name) {
        return std::find(wanted.begin(), wanted.end(), name) == wanted.end();
      });
    }
    if (selection_.redact) redactor_.Redact(info);
    return info;
  }

  const Selection& selection_;
  Redactor redactor_;
  int64_t start_ = model::kMaxTime;
  int64_t end_ = -model::kMaxTime;
  TimeWindow times_;
  TimeWindow kept_;

  // What there was to choose from.
  std::set<int64_t> pids_;
  std::set<int64_t> ranks_;
  std::set<int64_t> steps_;
  bool has_process_ = false;
  bool has_step_ = false;
};

}  // namespace

absl::StatusOr<std::vector<store::Trace>> Select(std::vector<store::Trace> traces,
                                                 const Selection& selection,
                                                 const Progress& progress) {
  if (selection == Selection{}) return traces;
  Selector selector(traces, selection);
  std::vector<store::Trace> chosen;
  uint64_t events = 0;
  for (size_t i = 0; i < traces.size(); ++i) {
    store::Trace whole = std::move(traces[i]);
    ASSIGN_OR_RETURN(store::Trace part, selector.Copy({&whole, 1}, {}));
    events += part.CountEvents();
    if (!part.processes().empty() || whole.processes().empty()) chosen.push_back(std::move(part));
    if (progress) progress(i + 1, traces.size());
  }
  Selection only_redacts;
  only_redacts.redact = true;
  if (events == 0 && selection != only_redacts) return selector.ExplainWhyEmpty();
  return chosen;
}

absl::StatusOr<store::Trace> Merge(std::span<store::Trace> traces, const Selection& selection,
                                   const Progress& progress) {
  for (const store::Trace& trace : traces) {
    if (trace.info().imported == traces.front().info().imported) continue;
    return absl::InvalidArgumentError(
        "one .trd file cannot hold both a capture and imported JSON. Export them together to .json "
        "first, and convert that.");
  }
  return Selector(traces, selection).Copy(traces, progress);
}

}  // namespace tracerd::edit
