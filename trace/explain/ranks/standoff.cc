#include "trace/explain/ranks/standoff.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostShown = 4;

using Calls = std::vector<CollectiveCall>;
using Processes = std::vector<const LastMoments*>;

Processes CallersOf(const Calls& calls) {
  Processes callers;
  callers.reserve(calls.size());
  for (const CollectiveCall& call : calls) callers.push_back(call.caller);
  return callers;
}

std::string LineOf(const CollectiveCall& call) {
  return call.stack != 0 ? " (" + job::ShortPlace(call.place()) + ")" : "";
}

void BlameAll(const Processes& processes, Finding& finding) {
  Blame(*processes.front(), finding);
  for (const LastMoments* last : processes) {
    if (const std::optional<int32_t> rank = last->process().rank) finding.ranks.push_back(*rank);
  }
}

// A dump does not say when it was taken, and its threads are not the job's.
bool IsDump(const CollectiveCall& call) { return call.caller->trace->info().is_dump; }

std::string HowLong(const Calls& calls, Finding& finding) {
  const CollectiveCall& call = *std::ranges::max_element(calls, {}, &CollectiveCall::start);
  if (IsDump(call)) return "";
  finding.each = call.caller->end - call.start;
  return " for " + FormatDuration(finding.each);
}

void AddStacks(const Processes& processes, Finding& finding) {
  for (const LastMoments* last :
       std::span(processes).first(std::min(processes.size(), kMostShown))) {
    if (!last->trace->info().is_dump) last->AddEvidence(finding.evidence);
  }
}

// The calls that `label` tells apart, the largest side first.
template <typename Label>
std::vector<std::pair<std::string, Calls>> SidesOf(const Calls& calls, Label label) {
  std::vector<std::pair<std::string, Calls>> sides;
  for (const CollectiveCall& call : calls) {
    const std::string text = label(call);
    const auto side = std::ranges::find(sides, text, [](const auto& each) { return each.first; });
    (side != sides.end() ? *side : sides.emplace_back(text, Calls())).second.push_back(call);
  }
  std::ranges::stable_sort(sides, std::greater(), [](const auto& side) {
    return std::pair(side.second.size(),
                     side.second.front().kind != model::CollectiveKind::kBarrier);
  });
  return sides;
}

// Such as "rank 0 in all_reduce #5 (a.py:3), and rank 1 in barrier #5 (a.py:9)".
std::string ListSides(const std::vector<std::pair<std::string, Calls>>& sides, Finding& finding) {
  std::vector<std::string> parts;
  Processes shown;
  for (const auto& [label, calls] : std::span(sides).first(std::min(sides.size(), kMostShown))) {
    parts.push_back(
        fmt::format("{} in {}{}", NameProcesses(CallersOf(calls)), label, LineOf(calls.front())));
    shown.push_back(calls.front().caller);
  }
  if (sides.size() > kMostShown) parts.push_back(fmt::format("{} more", sides.size() - kMostShown));
  AddStacks(shown, finding);
  finding.place = sides.back().second.front().place();
  return fmt::format("{}", fmt::join(parts, ", and "));
}

void DescribeLag(const CollectiveProgress& progress, Finding& finding) {
  const Lag& lag = progress.lags.front();
  Processes lagging;
  for (const Lag& each : progress.lags) {
    lagging.push_back(each.call.caller);
    if (finding.evidence.size() == kMostShown) continue;
    finding.evidence.push_back(fmt::format("{} has {} of {} open, which {} has completed",
                                           NameProcesses({each.call.caller}), each.call.Name(),
                                           each.call.group, NameProcesses({each.ahead})));
  }
  finding.text = fmt::format(
      "hang: {} stopped completing collectives that {} peers have completed, as after an error on "
      "the GPU; the other ranks wait",
      NameProcesses(lagging), lagging.size() == 1 ? "its" : "their");
  BlameAll(lagging, finding);
  finding.place = lag.call.place();
  finding.doubt = "a dump that was taken earlier than the others would look the same";
  finding.advice =
      "look for a CUDA error in those ranks' logs, and for an Xid in their hosts' `dmesg`";
}

void DescribeMismatch(const Calls& calls, Finding& finding) {
  const bool is_one_kind = std::ranges::all_of(
      calls, [&](const CollectiveCall& call) { return call.kind == calls.front().kind; });
  const auto sides = SidesOf(calls, [&](const CollectiveCall& call) {
    return is_one_kind
               ? fmt::format("{} of {} {}", call.Name(), FormatCount(call.elements), call.dtype)
               : call.Name();
  });
  finding.text = fmt::format("hang: {}: the ranks {}", ListSides(sides, finding),
                             is_one_kind ? "pass different tensors" : "make different collectives");
  HowLong(calls, finding);
  // Of two equal sides, the one in a barrier has left the loop.
  const Calls& odd = sides.back().second;
  const bool has_left = odd.front().kind == model::CollectiveKind::kBarrier && !is_one_kind;
  if (odd.size() < sides.front().second.size() || has_left) {
    Calls others;
    for (const auto& [label, side] : std::span(sides).subspan(1))
      others.insert(others.end(), side.begin(), side.end());
    BlameAll(CallersOf(others), finding);
    finding.place = odd.front().place();
  }
  finding.advice =
      is_one_kind ? "pass tensors of one size and type on every rank; pad them if need be"
      : has_left  ? "if a rank ran out of batches, give each as many, or use DDP's join()"
                  : "every rank must make the same collectives in the same order; look "
                    "for a branch, an early exit or uneven data";
}

void DescribeCycle(const Calls& waits, Finding& finding) {
  const auto are_all = [&](model::CollectiveKind kind) {
    return std::ranges::all_of(waits,
                               [&](const CollectiveCall& call) { return call.kind == kind; });
  };
  const bool all_send = are_all(model::CollectiveKind::kSend);
  const bool face = all_send || are_all(model::CollectiveKind::kRecv);
  const auto label = [](const CollectiveCall& call) {
    return call.sequence < 0 ? call.Name() : fmt::format("{} of {}", call.Name(), call.group);
  };
  auto sides =
      SidesOf(waits, [&](const CollectiveCall& call) { return label(call) + LineOf(call); });
  for (auto& [text, calls] : sides) text = label(calls.front());
  finding.text = fmt::format("hang: {}{}: {}", ListSides(sides, finding), HowLong(waits, finding),
                             !face      ? "they wait for each other"
                             : all_send ? "the sends face each other, and no rank receives"
                                        : "the receives face each other, and no rank sends");
  finding.advice = face ? "let one side receive first, or use batch_isend_irecv"
                        : "make the calls in one order on all ranks, across groups too";
}

void DescribeAbsence(const Calls& entered, const Processes& absent, Finding& finding) {
  const CollectiveCall& call = *std::ranges::max_element(entered, {}, &CollectiveCall::start);
  finding.text = fmt::format("hang: {} in {}{}{}", NameProcesses(CallersOf(entered)), call.Name(),
                             LineOf(call), HowLong(entered, finding));
  finding.place = call.place();
  if (call.step) {
    finding.evidence.push_back(
        fmt::format("{} called it in step {}", NameProcesses({call.caller}), *call.step));
  }
  if (!absent.empty()) {
    finding.text += fmt::format("; {} never entered it{}", NameProcesses(absent),
                                IsDump(call) ? "" : Whereabouts(*absent.front()));
    BlameAll(absent, finding);
    if (IsDump(call)) finding.place = call.place();
    finding.advice =
        IsDump(call)
            ? "see where that is stuck, with `tracectl stacks --pid`, or why it left, in its log"
            : "every rank must make the same collectives in the same order; look for a branch, an "
              "early exit or uneven data";
  }
  AddStacks(absent, finding);
  AddStacks({entered.front().caller}, finding);
}

void DescribeStuck(const CollectiveProgress& progress, const StuckCollective& stuck,
                   Finding& finding) {
  Processes here;
  Processes elsewhere;
  for (const LastMoments* last : progress.absent)
    (std::ranges::count(stuck.missing, last) != 0 ? here : elsewhere).push_back(last);
  DescribeAbsence(stuck.entered, here, finding);
  if (!elsewhere.empty()) {
    finding.text += fmt::format("; others wait for {}", NameProcesses(elsewhere));
    for (const LastMoments* last : elsewhere)
      finding.ranks.push_back(last->process().rank.value_or(0));
  }
  if (here.empty() && (stuck.unseen_ranks > 0 || !stuck.unseen.empty())) {
    const bool is_dump = IsDump(stuck.entered.front());
    finding.text += is_dump ? fmt::format("; {} left no dump", FormatRanges("rank", stuck.unseen))
                            : fmt::format("; {} of the group not in this trace",
                                          Plural(stuck.unseen_ranks, "rank"));
    finding.ranks.insert(finding.ranks.end(), stuck.unseen.begin(), stuck.unseen.end());
    finding.advice = is_dump ? "if there is no such file, see whether that rank died or is frozen"
                             : "pass the other hosts' snapshots to the same command";
  } else if (here.empty()) {
    finding.text += "; every rank entered it, and it completed on none";
    if (!IsDump(stuck.entered.front())) {
      finding.doubt =
          "on a GPU it may be a later one, as CUPTI holds back the kernels just before one that "
          "hangs";
    }
    finding.advice = "check that the ranks pass the same sizes, and then the network and the GPUs";
  }
  std::copy_n(stuck.progress.begin(), std::min(stuck.progress.size(), 2 * kMostShown),
              std::back_inserter(finding.evidence));
}

}  // namespace

std::string NameProcesses(const Processes& processes) {
  const bool by_rank = std::ranges::all_of(
      processes, [](const LastMoments* last) { return last->process().rank.has_value(); });
  std::vector<int64_t> numbers;
  numbers.reserve(processes.size());
  for (const LastMoments* last : processes)
    numbers.push_back(by_rank ? last->process().rank.value_or(0) : last->process().pid);
  return FormatRanges(by_rank ? "rank" : "pid", numbers);
}

std::string Whereabouts(const LastMoments& last) {
  // A launcher ends the other ranks when one fails, wherever they are.
  if (last.process().is_gone && last.process().exit_signal != SIGTERM)
    return ", having ended " + analysis::HowItEnded(last.process());
  const bool is_running = !last.threads.empty() && last.threads.front().was_running;
  return Clause(is_running ? "running at" : "waiting at", last.place());
}

void Blame(const LastMoments& last, Finding& finding) {
  finding.rank = last.process().rank;
  finding.pid = last.process().pid;
  finding.place = last.place();
}

bool DescribeStandoff(const CollectiveProgress& progress, Finding& finding) {
  const bool waits_in_a_circle =
      progress.absent.empty() && progress.waits.size() > 1 &&
      (!progress.stuck || (!progress.stuck->missing.empty() && progress.stuck->unseen.empty()));
  if (!progress.mismatch.empty()) {
    DescribeMismatch(progress.mismatch, finding);
  } else if (!progress.lags.empty()) {
    DescribeLag(progress, finding);
    for (const LastMoments* last : progress.absent)
      finding.ranks.push_back(last->process().rank.value_or(0));
    if (!progress.absent.empty()) finding.text += ", also for " + NameProcesses(progress.absent);
  } else if (waits_in_a_circle) {
    DescribeCycle(progress.waits, finding);
  } else if (progress.stuck) {
    DescribeStuck(progress, *progress.stuck, finding);
  } else if (!progress.waits.empty() && !progress.absent.empty()) {
    DescribeAbsence(SidesOf(progress.waits, std::mem_fn(&CollectiveCall::Name)).front().second,
                    progress.absent, finding);
  } else {
    return false;
  }
  return true;
}

}  // namespace tracerd::explain
