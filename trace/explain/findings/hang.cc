// A job that stood still when the trace ended, and ranks whose collectives fell out of step.
#include <fmt/format.h>

#include <algorithm>

#include "trace/explain/finders.h"
#include "trace/explain/ranks/collective_progress.h"
#include "trace/explain/ranks/standoff.h"
#include "trace/explain/wording.h"
#include "trace/store/trace.h"

namespace tracerd::explain {
namespace {

constexpr int64_t kStepsOfAHang = 10;
constexpr size_t kMostProcessesShown = 4;

int64_t TimeStill(const LastMoments& last) {
  if (last.threads.empty()) return 0;
  const LastThread& lead = last.threads.front();
  const bool is_in_span = !lead.spans.empty() && lead.spans.back().Has(model::Event::kUnfinished) &&
                          lead.seen <= lead.spans.back().start;
  return is_in_span ? last.end - lead.spans.back().start : lead.sampled_there_for;
}

bool IsTraining(const LastMoments& last) {
  return last.step &&
         last.process().step_rule != kStepRuleNames[static_cast<size_t>(StepRule::kModule)];
}

bool LooksHung(const std::vector<LastMoments>& all) {
  const auto is_still = [](const LastMoments& last) {
    // Samples may find one line in step after step.
    const int64_t still = std::min(TimeStill(last), last.end - last.step_began);
    return still >= std::max(kShortestHang, kStepsOfAHang * last.step_before);
  };
  const auto is_moving = [&](const LastMoments& last) {
    return IsTraining(last) && !last.process().is_gone && !is_still(last);
  };
  return std::ranges::any_of(all,
                             [&](const LastMoments& last) {
                               return IsTraining(last) && !last.process().called_exit &&
                                      is_still(last);
                             }) &&
         std::ranges::none_of(all, is_moving);
}

// If it waits for its DataLoader, the answer is in the workers.
void FollowIntoWorkers(const std::vector<LastMoments>& all, Finding& finding) {
  const auto blamed = std::ranges::find_if(all, [&](const LastMoments& last) {
    return last.process().pid == finding.pid && last.process().rank == finding.rank;
  });
  if (blamed == all.end() || blamed->threads.empty()) return;
  const auto is_loading = [&](const model::Event& span) {
    return blamed->trace->MeaningOf(span).role == model::Role::kLoaderWait;
  };
  if (std::ranges::none_of(blamed->threads.front().spans, is_loading)) return;
  std::vector<const LastMoments*> workers;
  for (const LastMoments& last : all) {
    if (last.trace == blamed->trace && last.process().parent_pid == finding.pid &&
        !last.process().is_gone)
      workers.push_back(&last);
  }
  // A forked worker that is idle has only its parent's line.
  std::ranges::stable_sort(workers, {}, [&](const LastMoments* worker) {
    return worker->place().empty() || worker->place() == blamed->place();
  });
  finding.advice = "it waits for its DataLoader; look at what the dataset's code waits for";
  if (workers.empty()) return;
  if (const job::Place place = workers.front()->place();
      !place.empty() && place != blamed->place()) {
    finding.text += fmt::format("; its DataLoader's worker is at {}", job::ShortPlace(place));
    finding.place = place;
  }
  for (const LastMoments* worker :
       std::span(workers).first(std::min(workers.size(), kMostProcessesShown))) {
    const auto is_its = [&](const std::string& line) {
      return line.starts_with(worker->Who() + ',');
    };
    if (std::ranges::none_of(finding.evidence, is_its)) worker->AddEvidence(finding.evidence);
  }
}

// Taking a lock has no frame of its own, unlike waiting on a queue, an event or a thread.
void NameDeadlock(const LastMoments& last, Finding& finding) {
  std::vector<std::string> stuck;
  job::Place first;
  for (const LastThread& thread : last.threads) {
    const bool takes_lock = thread.wait == model::Wait::kLock && thread.stack != 0 &&
                            last.trace->frames()[thread.stack].role == model::FrameRole::kUser;
    // One that gets on may be the holder.
    if (thread.was_running && thread.sampled_there_for > 0) return;
    if (!takes_lock || thread.sampled_there_for * 2 < TimeStill(last)) continue;
    if (stuck.empty()) first = last.PlaceOf(thread.stack);
    stuck.push_back(
        fmt::format("thread {} at {}", thread.tid, job::ShortPlace(last.PlaceOf(thread.stack))));
  }
  if (stuck.size() < 2 || last.threads.front().wait != model::Wait::kLock) return;
  const size_t all = stuck.size();
  stuck.resize(std::min(all, kMostProcessesShown));
  finding.text += fmt::format("; it looks like a deadlock, as {} threads each wait for a lock: {}",
                              all, fmt::join(stuck, ", "));
  finding.place = first;
  finding.advice = "take the locks in one order in every thread, and hold none while waiting";
}

void DescribeStandstill(const std::vector<LastMoments>& all, Finding& finding) {
  std::vector<const LastMoments*> suspects;
  for (const LastMoments& last : all) {
    if (!last.threads.empty() && !last.process().called_exit) suspects.push_back(&last);
  }
  if (suspects.empty()) {
    finding.text = "hang: the job made no progress, and has no span or stack to say where";
    return;
  }
  std::ranges::stable_sort(suspects, {}, [](const LastMoments* last) {
    return std::tuple(!last->step, last->threads.front().spans.empty(), last->step_began);
  });
  const LastMoments& last = *suspects.front();
  Blame(last, finding);
  finding.each = IsTraining(last) ? last.end - last.step_began : TimeStill(last);
  finding.text = fmt::format("hang: {} made no progress for {}", analysis::WhoItIs(last.process()),
                             FormatDuration(finding.each));
  if (last.step) finding.text += fmt::format(" in step {}", *last.step);
  finding.text += Whereabouts(last);
  if (!last.threads.front().spans.empty())
    finding.text += "; open spans: " + last.DescribeSpans(last.threads.front());
  for (const LastMoments* each :
       std::span(suspects).first(std::min(suspects.size(), kMostProcessesShown)))
    each->AddEvidence(finding.evidence);
  finding.advice =
      "while it still hangs, `tracectl stacks --native` shows what each thread waits for";
  NameDeadlock(last, finding);
}

// Unfinished work is the last that a stream reports.
void AddUnfinishedWork(const LastMoments& last, std::vector<std::string>& lines) {
  store::Trace& trace = *last.trace;
  std::map<uint32_t, size_t> last_blocks;  // by track
  for (const size_t block : trace.BlocksOf(last.index)) {
    if (trace.TrackOf(block).kind == model::TrackKind::kStream)
      last_blocks[trace.blocks()[block].track] = block;
  }
  for (const auto& [track, block] : last_blocks) {
    const model::EventBlock work = trace.ReadEvents(block);
    if (work.events.empty() || !work.events.back().Has(model::Event::kUnfinished)) continue;
    const model::Event& hung = work.events.back();
    lines.push_back(fmt::format("on GPU {}, stream {} of {}, {} had not ended after {}",
                                trace.tracks()[track].pid, trace.tracks()[track].tid,
                                analysis::WhoItIs(last.process()), trace.strings()[hung.name],
                                FormatDuration(hung.end - hung.start)));
  }
}

// gloo pairs calls up by number, so after a skip it adds up tensors of different steps.
std::string DescribeSkip(const SkippedCollective& skipped) {
  return fmt::format(
      "{} skipped a collective {} step {}: it called {} in step {}, and {} in step {}{}",
      NameProcesses({skipped.late.caller}), skipped.may_be_earlier ? "by" : "in",
      skipped.usual.step.value_or(0), skipped.late.Name(), skipped.late.step.value_or(0),
      NameProcesses({skipped.usual.caller}), skipped.usual.step.value_or(0),
      Clause("at", skipped.usual.place()));
}

// gloo raises an exception, and NCCL's watchdog aborts the process.
const LastMoments* FindTimedOut(const std::vector<LastMoments>& all) {
  const LastMoments* first = nullptr;
  for (const LastMoments& last : all) {
    const bool has_timed_out =
        last.exception ? model::NamesTimeout(last.trace->strings()[last.exception->name])
                       : last.process().exit_signal == SIGABRT && TimeStill(last) >= kShortestHang;
    if (has_timed_out && last.process().rank && (first == nullptr || last.end < first->end))
      first = &last;
  }
  return first;
}

// The rank that gave up is a victim, so what it waited for goes first.
void PutAheadOfDeath(Finding& finding, Findings& findings) {
  for (Finding& death : findings) death.urgency = std::max(death.urgency, Urgency::kHang);
  finding.urgency = Urgency::kDeath;
}

}  // namespace

void FindHang(const job::Job& job, Findings& findings) {
  if (!MayHaveFailed(job)) return;
  const std::vector<LastMoments> all = FindLastMoments(job);
  const bool has_dumps =
      std::ranges::any_of(job.traces, [](auto* each) { return each->info().is_dump; });
  const bool is_hung = job.trigger == "hang" || LooksHung(all);
  if (!is_hung && !has_dumps && std::ranges::none_of(all, &LastMoments::HasDied)) return;
  const LastMoments* timed_out = FindTimedOut(all);
  const CollectiveProgress progress = CompareCollectives(all, timed_out != nullptr);
  const bool died_waiting =
      std::ranges::count(progress.waits, timed_out, &CollectiveCall::caller) != 0;
  Finding finding;
  finding.urgency = Urgency::kHang;
  const bool has_standoff = (is_hung || has_dumps || died_waiting || !progress.mismatch.empty()) &&
                            DescribeStandoff(progress, finding);
  const bool is_told = std::ranges::count(findings, Urgency::kHang, &Finding::urgency) != 0;
  if (is_told && !has_standoff) return;
  if (is_hung && !has_standoff) DescribeStandstill(all, finding);
  if (has_standoff && died_waiting) {
    finding.text +=
        fmt::format("; then {} died of the backend's timeout", NameProcesses({timed_out}));
    PutAheadOfDeath(finding, findings);
  } else if (has_standoff && !is_hung && !has_dumps) {
    finding.text.erase(0, sizeof("hang:"));
    finding.kind = "mismatched_collective";
    PutAheadOfDeath(finding, findings);
  }
  if (is_hung) {
    FollowIntoWorkers(all, finding);
    std::vector<std::string> lines;
    for (const LastMoments& last : all) AddUnfinishedWork(last, lines);
    std::copy_n(lines.begin(), std::min(lines.size(), kMostProcessesShown),
                std::back_inserter(finding.evidence));
  }
  if (progress.skipped) {
    finding.text +=
        (finding.text.empty() ? "" : "; before that, ") + DescribeSkip(*progress.skipped);
    finding.doubt =
        "the numbers would be the same if the other rank had left out a step, and no collective";
    finding.advice =
        "make every rank call it on every step; results from then on may mix different steps";
    if (!is_hung && !has_standoff) finding.kind = "skipped_collective";
    if (!finding.pid) {
      Blame(*progress.skipped->late.caller, finding);
      finding.place = progress.skipped->usual.place();
    }
  }
  if (!finding.text.empty()) findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
