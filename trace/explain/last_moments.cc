#include "trace/explain/last_moments.h"

#include <algorithm>
#include <span>

#include "trace/explain/wording.h"
#include "trace/job/reader.h"
#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::explain {
namespace {

// An exception's spans, its report and the last stack need not be in one block.
constexpr size_t kBlocksOfAThread = 3;
constexpr size_t kMostSampleBlocks = 256;
constexpr size_t kMostThreadsShown = 8;
constexpr size_t kMostFramesShown = 8;
constexpr size_t kMostSpansShown = 8;

class LastMomentsReader {
 public:
  LastMomentsReader(store::Trace& trace, uint32_t index)
      : trace_(trace),
        last_{.trace = &trace, .index = index, .step = {}, .exception = {}, .threads = {}} {
    last_.end = last_.process().end != 0 ? last_.process().end : trace.info().end;
  }

  // Newest first.
  void AddBlock(size_t index) {
    const uint32_t id = trace_.blocks()[index].track;
    const model::Track& track = trace_.tracks()[id];
    const size_t age = ages_[id]++;
    if (track.kind == model::TrackKind::kSamples && !moved_[id] && age < kMostSampleBlocks) {
      moved_[id] = AddSamples(trace_.ReadEvents(index), threads_[track.tid]);
    }
    const bool needs_steps =
        !last_.process().step_rule.empty() &&
        (steps_.size() < 2 || trace_.blocks()[index].to > steps_.front().start);
    if (track.kind != model::TrackKind::kThread || (age >= kBlocksOfAThread && !needs_steps))
      return;
    for (const model::Event& event : trace_.ReadEvents(index).events) {
      if (event.kind == model::EventKind::kStep) AddStep(event, track.tid);
      if (age < kBlocksOfAThread && !event.Has(model::Event::kContinues))
        AddEvent(event, track.tid);
    }
  }

  LastMoments Finish() {
    if (!steps_.empty()) {
      last_.step = steps_.back().value + 1;
      last_.step_began = steps_.back().start;
      last_.step_before = steps_.back().start - steps_.front().start;
    }
    const std::string lead = !raising_tid_.empty()    ? raising_tid_
                             : !stepping_tid_.empty() ? stepping_tid_
                                                      : std::to_string(last_.process().pid);
    const model::Process& process = last_.process();
    const bool could_have_raised = last_.exception || process.exit_code.value_or(0) != 0;
    for (auto& [tid, thread] : threads_) {
      std::erase_if(thread.spans, [&](const model::Event& span) {
        return span.Has(model::Event::kRaised) && (span.end < thread.went_on || !could_have_raised);
      });
      std::ranges::sort(thread.spans, {}, &model::Event::start);
      if (thread.sample.end > thread.seen) {
        thread.stack = thread.sample.stack;
        thread.seen = thread.sample.end;
        thread.sampled_there_for = thread.sample.end - thread.sample.start;
        thread.was_running = trace_.MeaningOf(thread.sample).role == model::Role::kRunning;
      }
      if (tid == raising_tid_) thread.stack = last_.exception.value_or(model::Event{}).stack;
      thread.tid = tid;
      const bool has_ended =
          tid != lead && thread.spans.empty() && thread.sample.end < newest_sample_;
      if (!has_ended && (thread.stack != 0 || !thread.spans.empty()))
        last_.threads.push_back(std::move(thread));
    }
    std::ranges::stable_sort(last_.threads, {}, [&](const LastThread& thread) {
      return std::pair(thread.tid != lead, thread.spans.empty());
    });
    return std::move(last_);
  }

 private:
  struct Thread : LastThread {
    model::Event sample;  // its last runs at one place, as one
    int64_t went_on = 0;  // when it last began something, and so had caught any earlier exception
  };

  // Returns whether it was somewhere else before.
  bool AddSamples(const model::EventBlock& block, Thread& thread) {
    for (auto run = block.events.rbegin(); run != block.events.rend(); ++run) {
      if (thread.sample.end == 0) {
        thread.sample = *run;
        thread.wait =
            model::WaitNamed(model::Args(block.args[run->args])[model::Key::kWaitsFor].text());
      }
      if (run->stack != thread.sample.stack) return true;
      thread.sample.start = run->start;
      newest_sample_ = std::max(newest_sample_, run->end);
    }
    return false;
  }

  void AddStep(const model::Event& step, const std::string& tid) {
    if (trace_.strings()[step.name] != last_.process().step_rule) return;
    steps_.insert(std::ranges::upper_bound(steps_, step.start, {}, &model::Event::start), step);
    if (steps_.size() > 2) steps_.erase(steps_.begin());
    if (steps_.back().start == step.start) stepping_tid_ = tid;
  }

  void AddEvent(const model::Event& event, const std::string& tid) {
    if (event.kind == model::EventKind::kCounter) return;
    Thread& thread = threads_[tid];
    if (event.kind == model::EventKind::kInstant && event.stack != 0 &&
        trace_.MeaningOf(event).role == model::Role::kException) {
      last_.exception = event;
      raising_tid_ = tid;
      return;
    }
    if (event.kind == model::EventKind::kSpan || event.kind == model::EventKind::kStep)
      thread.went_on = std::max(thread.went_on, event.start);
    if (event.kind == model::EventKind::kSpan &&
        event.Has(model::Event::kUnfinished | model::Event::kRaised))
      thread.spans.push_back(event);
    if (event.stack != 0 && event.start > thread.seen && model::IsHostSpan(event.kind)) {
      thread.stack = event.stack;
      thread.seen = event.start;
    }
  }

  store::Trace& trace_;
  LastMoments last_;
  std::map<uint32_t, size_t> ages_;  // by track
  std::map<uint32_t, bool> moved_;
  std::map<std::string, Thread> threads_;
  std::vector<model::Event> steps_;  // the last two
  std::string stepping_tid_;
  std::string raising_tid_;
  int64_t newest_sample_ = 0;
};

}  // namespace

const model::Process& LastMoments::process() const { return trace->processes()[index]; }

bool LastMoments::HasDied() const {
  const bool was_in_span =
      std::ranges::any_of(threads, [](const LastThread& thread) { return !thread.spans.empty(); });
  return analysis::DiedAbnormally(process(),
                                  {step.has_value(), was_in_span, exception.has_value(), is_child});
}

std::string LastMoments::Who() const {
  if (!IsHelper()) return analysis::WhoItIs(process());
  const std::optional<int32_t> rank = process().rank;
  return fmt::format("worker {} of {} {}", process().pid, rank ? "rank" : "process",
                     rank ? *rank : process().parent_pid);
}

job::Place LastMoments::PlaceOf(model::FrameId stack) const {
  model::FrameId id = stack;
  while (id != 0 && trace->frames()[id].role != model::FrameRole::kUser)
    id = trace->frames()[id].caller;
  const model::Frame& frame = trace->frames()[id != 0 ? id : stack];
  return {trace->strings()[frame.file], trace->strings()[frame.function], frame.line};
}

job::Place LastMoments::place() const {
  return PlaceOf(threads.empty() ? 0 : threads.front().stack);
}

std::string LastMoments::DescribeSpans(const LastThread& thread) const {
  if (thread.spans.empty()) return "";
  const size_t hidden = thread.spans.size() - std::min(thread.spans.size(), kMostSpansShown);
  std::string text = hidden != 0 ? "…" : "";
  for (const model::Event& span : std::span(thread.spans).subspan(hidden))
    text += (text.empty() ? "" : " > ") + trace->strings()[span.name];
  return fmt::format("{} ({})", text,
                     FormatDuration(thread.spans.back().end - thread.spans.back().start));
}

void LastMoments::AddEvidence(std::vector<std::string>& lines) const {
  for (const LastThread& thread :
       std::span(threads).first(std::min(threads.size(), kMostThreadsShown))) {
    std::string line = fmt::format("{}, thread {}", Who(), thread.tid);
    if (!thread.spans.empty()) line += ", in " + DescribeSpans(thread);
    if (exception && &thread == &threads.front()) {
      line += ", raised at:";
    } else if (thread.stack != 0) {
      line += fmt::format(", seen {} before the end at:",
                          FormatDuration(std::max<int64_t>(end - thread.seen, 0)));
    }
    lines.push_back(std::move(line));
    // The innermost frame, and then only the user's.
    size_t shown = 0;
    for (model::FrameId id = thread.stack; id != 0 && shown < kMostFramesShown;
         id = trace->frames()[id].caller) {
      const model::Frame& frame = trace->frames()[id];
      if (frame.role == model::FrameRole::kNode ||
          (shown != 0 && frame.role != model::FrameRole::kUser))
        continue;
      lines.push_back(fmt::format("  {} ({}:{})", trace->strings()[frame.function],
                                  trace->strings()[frame.file], frame.line));
      ++shown;
    }
  }
  if (threads.size() > kMostThreadsShown)
    lines.push_back(
        fmt::format("and {} more", Plural(threads.size() - kMostThreadsShown, "thread")));
}

bool MayHaveFailed(const job::Job& job) {
  const auto has_ended_badly = [](const model::Process& process) {
    return analysis::DiedAbnormally(process, {true, true, true, !process.worker.empty()}) &&
           (process.worker.empty() || process.exit_signal || process.exit_code.value_or(0) != 0);
  };
  const auto stands_still = [](const job::RankProfile& profile) {
    const store::Trace& trace = profile.reader->trace();
    const int64_t end = trace.processes()[profile.process].end;
    return profile.has_steps &&
           (end != 0 ? end : trace.info().end) - profile.steps.back().end >= kShortestHang;
  };
  return !job.trigger.empty() || std::ranges::any_of(job.AllRanks(), stands_still) ||
         std::ranges::any_of(job.traces, [&](const store::Trace* trace) {
           return trace->info().is_dump || std::ranges::any_of(trace->processes(), has_ended_badly);
         });
}

std::vector<LastMoments> FindLastMoments(const job::Job& job) {
  std::vector<LastMoments> all;
  for (store::Trace* trace : job.traces) {
    std::vector<LastMomentsReader> readers;
    readers.reserve(trace->processes().size());
    for (uint32_t index = 0; index < trace->processes().size(); ++index)
      readers.emplace_back(*trace, index);
    for (size_t block = trace->blocks().size(); block-- > 0;)
      readers[trace->tracks()[trace->blocks()[block].track].process].AddBlock(block);
    for (LastMomentsReader& reader : readers) {
      LastMoments& last = all.emplace_back(reader.Finish());
      last.is_child = std::ranges::any_of(trace->processes(), [&](const model::Process& other) {
        return other.pid == last.process().parent_pid && other.rank == last.process().rank;
      });
    }
  }
  return all;
}

}  // namespace tracerd::explain
