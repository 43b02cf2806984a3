#include "trace/explain/ranks/collective_progress.h"

#include <deque>
#include <set>

#include "trace/analysis/collectives.h"
#include "trace/analysis/steps.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostCalls = 1U << 16;  // of one rank in one group; the newest are kept

struct Member {
  std::deque<CollectiveCall> calls;
  std::optional<int64_t> completed;  // nothing if no completion was recorded
  // gloo also counts as complete a call that ended with an error.
  bool is_on_host = false;
  int64_t counted = 0;  // for a backend that has no sequence numbers, such as MPI

  const CollectiveCall* Find(int64_t sequence) const {
    const auto call = std::ranges::lower_bound(calls, sequence, {}, &CollectiveCall::sequence);
    return call != calls.end() && call->sequence == sequence ? &*call : nullptr;
  }
};

struct Group {
  int64_t size = 0;
  std::vector<int32_t> ranks;  // if a dump states them
  // gloo's sends and receives use numbers up, on their two ranks alone.
  bool is_comparable = true;
  std::map<const LastMoments*, Member> members;
  std::set<const LastMoments*> callers;  // also those whose calls have no known numbers
};

struct Calls {
  std::map<std::string, Group> groups;
  std::map<const LastMoments*, CollectiveCall>
      open_transfers;  // each rank's oldest send or receive
};

std::string LabelOf(const model::Process& process, const std::string& group) {
  const auto stated = process.groups.find(group);
  const bool has_description = stated != process.groups.end() &&
                               !stated->second.description.empty() &&
                               stated->second.description != "undefined";
  return has_description ? fmt::format("group {} ({})", group, stated->second.description)
                         : "group " + group;
}

CollectiveCall Describe(const LastMoments& last, const std::vector<analysis::StepRange>& steps,
                        const analysis::CollectiveCall& call, const analysis::Message& message) {
  std::optional<int64_t> step =
      call.start >= last.step_began ? last.step : analysis::StepAt(steps, call.start);
  // The first step that a flight recorder still has may seem to begin too early.
  if (!steps.empty() && steps.front().number != 0 && call.start < steps.front().end) step.reset();
  return {&last,
          call.sequence,
          step,
          call.start,
          message.kind,
          call.name,
          call.stack,
          LabelOf(last.process(), message.group),
          message.elements.value_or(0),
          message.dtype};
}

void AddCollective(CollectiveCall call, bool is_complete, Member& member) {
  if (call.sequence < 0) call.sequence = ++member.counted;
  if (is_complete) member.completed = std::max(member.completed.value_or(0), call.sequence);
  const auto place =
      std::ranges::upper_bound(member.calls, call.sequence, {}, &CollectiveCall::sequence);
  member.calls.insert(place, std::move(call));
  if (member.calls.size() > kMostCalls) member.calls.pop_front();
}

// What CUPTI loses, such as a kernel that never started, is no thread's and no call.
bool HasEveryCall(const model::Process& process, const std::vector<analysis::StepRange>& steps) {
  return !steps.empty() && steps.front().number == 0 && process.overwritten == 0 &&
         std::ranges::all_of(process.losses,
                             [](const model::Loss& loss) { return loss.tid.empty(); });
}

void AddCalls(const LastMoments& last, bool has_timed_out, Calls& all) {
  const model::Process& process = last.process();
  correlate::Correlator correlator(*last.trace);
  const analysis::Collectives index =
      analysis::IndexCollectives(*last.trace, correlator, last.index);
  for (const auto& [name, stated] : process.groups) {
    if (!stated.ranks.empty()) all.groups[name].ranks = stated.ranks;
  }
  if (index.calls.empty()) return;
  const std::vector<analysis::StepRange> steps =
      analysis::FindSteps(*last.trace, last.index).ranges;
  const bool has_every_call = HasEveryCall(process, steps);
  std::map<std::string, std::deque<CollectiveCall>> stated_open;
  for (const analysis::CollectiveCall& call : index.calls) {
    if (!call.is_own) continue;
    const analysis::Message& message = index.messages[call.message];
    const bool is_last = &call == &index.calls.back();
    const bool is_complete = call.is_complete && !(is_last && has_timed_out && last.exception);
    const auto stated = process.groups.find(message.group);
    Group& group = all.groups[message.group];
    group.size = message.group_size.value_or(0);
    if (!model::IsPointToPoint(message.kind)) {
      group.callers.insert(&last);
      if (call.sequence < 0 && !has_every_call) continue;
      AddCollective(Describe(last, steps, call, message), is_complete, group.members[&last]);
      group.members[&last].is_on_host = !model::LaunchesKernels(message.backend);
      if (stated != process.groups.end()) group.members[&last].completed = stated->second.completed;
      continue;
    }
    group.is_comparable &= message.backend != model::Backend::kGloo;
    if (stated != process.groups.end()) {
      std::deque<CollectiveCall>& open = stated_open[message.group];
      open.push_back(Describe(last, steps, call, message));
      if (open.size() > stated->second.open_transfers) open.pop_front();
    } else if (is_last && !is_complete) {
      all.open_transfers[&last] = Describe(last, steps, call, message);
    }
  }
  for (const auto& [name, open] : stated_open) {
    if (open.empty()) continue;
    CollectiveCall& oldest = all.open_transfers.try_emplace(&last, open.front()).first->second;
    if (open.front().start < oldest.start) oldest = open.front();
  }
}

bool WaitsInCollective(const LastMoments& last) {
  const auto is_collective = [&](const model::Event& span) {
    return span.Has(model::Event::kUnfinished) &&
           last.trace->MeaningOf(span).Is(model::Role::kCollective, model::Role::kCollectiveCall,
                                          model::Role::kCollectiveWait);
  };
  return std::ranges::any_of(last.threads, [&](const LastThread& thread) {
    return std::ranges::any_of(thread.spans, is_collective);
  });
}

std::optional<StuckCollective> FindStuck(const Group& group,
                                         std::span<const LastMoments> processes) {
  StuckCollective stuck;
  int64_t least = INT64_MAX;
  int64_t most = 0;
  int64_t completed = 0;  // anywhere, which needs every rank to have entered it
  bool knows_completions = false;
  for (const auto& [last, member] : group.members) {
    least = std::min(least, member.calls.back().sequence);
    most = std::max(most, member.calls.back().sequence);
    completed = std::max(completed, member.completed.value_or(0));
    knows_completions |= member.completed || WaitsInCollective(*last);
    stuck.progress.push_back(fmt::format(
        "{} enqueued up to #{}{}", analysis::WhoItIs(last->process()), member.calls.back().sequence,
        member.completed ? fmt::format(", and is known to have completed #{}", *member.completed)
                         : ""));
  }
  // Without a list of its ranks, one that has made no call is missing only from a group of all.
  // A dump lacks the calls that are long over.
  const int64_t oldest = group.members.begin()->second.calls.front().sequence;
  for (const LastMoments& last : processes) {
    const auto has_its_rank = [&](const auto& member) {
      return member.first->process().rank == last.process().rank;
    };
    const bool is_of_group =
        group.ranks.empty()
            ? last.process().world_size == group.size && last.process().rank && !last.is_child
            : std::ranges::count(group.ranks, last.process().rank) != 0 &&
                  (completed < most || oldest <= 1);
    if (is_of_group && !group.callers.contains(&last) &&
        std::ranges::none_of(group.members, has_its_rank))
      stuck.missing.push_back(&last);
  }
  const bool is_uneven = group.is_comparable && least != most;
  if (!is_uneven && stuck.missing.empty() && (!knows_completions || completed >= most))
    return std::nullopt;
  const int64_t sequence = is_uneven && stuck.missing.empty()
                               ? least + 1
                               : std::clamp(completed + 1, std::min(oldest, least), least);
  for (const auto& [last, member] : group.members) {
    const bool is_done = member.completed >= member.calls.back().sequence;
    if (const CollectiveCall* call = group.is_comparable ? member.Find(sequence)
                                     : is_done           ? nullptr
                                                         : &member.calls.back()) {
      stuck.entered.push_back(*call);
    } else if (member.calls.back().sequence < sequence || !group.is_comparable) {
      stuck.missing.push_back(last);
    }
  }
  stuck.unseen_ranks = group.size - std::ssize(stuck.entered) - std::ssize(stuck.missing);
  for (const int32_t rank : group.ranks) {
    const auto has_rank = [&](const LastMoments& last) { return last.process().rank == rank; };
    if (std::ranges::none_of(processes, has_rank)) stuck.unseen.push_back(rank);
  }
  return stuck.entered.empty() ? std::nullopt : std::optional(std::move(stuck));
}

// The others may have different sizes on each rank.
bool NeedsOneSize(model::CollectiveKind kind) {
  using enum model::CollectiveKind;
  return kind == kAllReduce || kind == kBroadcast || kind == kReduce;
}

// Of the earliest number for which the calls differ, among the last few.
std::vector<CollectiveCall> FindMismatch(const Group& group) {
  constexpr int64_t kLastCalls = 64;
  if (!group.is_comparable || group.members.size() < 2) return {};
  int64_t least = INT64_MAX;
  for (const auto& [last, member] : group.members)
    least = std::min(least, member.calls.back().sequence);
  for (int64_t sequence = least - kLastCalls; sequence <= least; ++sequence) {
    std::vector<CollectiveCall> calls;
    bool is_over = true;
    for (const auto& [last, member] : group.members) {
      if (const CollectiveCall* call = member.Find(sequence)) calls.push_back(*call);
      is_over &= member.completed > sequence;
    }
    const auto differs = [&](const CollectiveCall& call) {
      const CollectiveCall& first = calls.front();
      // A list of tensors may be gathered or scattered unevenly, but not if that never ends.
      const bool has_one_size =
          NeedsOneSize(call.kind) ||
          (sequence == least && call.kind == model::CollectiveKind::kAllGather &&
           group.members.at(call.caller).completed < sequence);
      return call.kind != first.kind ||
             (has_one_size && (call.elements != first.elements || call.dtype != first.dtype));
    };
    if (!is_over && std::ranges::any_of(calls, differs)) return calls;
  }
  return {};
}

// Only a dump's completions are exact: CUPTI holds back those of a trace.
void AddLags(const Group& group, std::map<const LastMoments*, Lag>& lags) {
  const auto ahead = std::ranges::max_element(
      group.members, {}, [](const auto& member) { return member.second.completed; });
  for (const auto& [last, member] : group.members) {
    if (!last->trace->info().is_dump || member.completed >= ahead->second.completed) continue;
    for (const CollectiveCall& call : member.calls) {
      if (call.sequence <= member.completed || call.sequence > ahead->second.completed ||
          !model::NeedsEveryRank(call.kind) || ahead->second.is_on_host) {
        continue;
      }
      Lag& oldest = lags.try_emplace(last, Lag{call, ahead->first}).first->second;
      if (call.start < oldest.call.start) oldest = {call, ahead->first};
      break;
    }
  }
}

std::optional<SkippedCollective> FindSkipped(const Group& group) {
  if (!group.is_comparable || group.members.empty()) return std::nullopt;
  bool has_agreed = false;
  for (const CollectiveCall& reference : group.members.begin()->second.calls) {
    std::vector<CollectiveCall> calls;
    for (const auto& [last, member] : group.members) {
      const CollectiveCall* call = member.Find(reference.sequence);
      if (call != nullptr && call->step &&
          last->process().step_rule == reference.caller->process().step_rule)
        calls.push_back(*call);
    }
    if (calls.size() < 2) continue;
    const auto [earliest, latest] = std::ranges::minmax(calls, {}, &CollectiveCall::step);
    if (earliest.step != latest.step)
      return SkippedCollective{earliest, latest, !has_agreed && reference.sequence > 1};
    has_agreed |= calls.size() == group.members.size();
  }
  return std::nullopt;
}

}  // namespace

std::string CollectiveCall::Name() const {
  const std::string& text = caller->trace->strings()[name];
  // A dump's send has its two ranks in its name.
  if (model::IsPointToPoint(kind)) return std::string(model::PlainName(text));
  return fmt::format("{} #{}", NameCollective(kind, text), sequence);
}

CollectiveProgress CompareCollectives(std::span<const LastMoments> processes, bool has_timed_out) {
  Calls calls;
  for (const LastMoments& last : processes) AddCalls(last, has_timed_out, calls);
  std::vector<StuckCollective> all;
  std::map<const LastMoments*, Lag> lags;
  CollectiveProgress progress;
  for (const auto& [name, group] : calls.groups) {
    if (group.members.empty()) continue;
    if (std::optional<StuckCollective> stuck = FindStuck(group, processes))
      all.push_back(*std::move(stuck));
    if (!progress.skipped) progress.skipped = FindSkipped(group);
    if (progress.mismatch.empty()) progress.mismatch = FindMismatch(group);
    AddLags(group, lags);
  }
  for (const auto& [last, lag] : lags) progress.lags.push_back(lag);

  std::map<const LastMoments*, CollectiveCall> waits = calls.open_transfers;
  std::set<const LastMoments*> awaited;
  for (const StuckCollective& stuck : all) {
    awaited.insert(stuck.missing.begin(), stuck.missing.end());
    for (const CollectiveCall& call : stuck.entered) {
      CollectiveCall& oldest = waits.try_emplace(call.caller, call).first->second;
      if (call.start < oldest.start) oldest = call;
    }
  }
  // A trace does not say whom a send or a receive waits for, so it may be any rank.
  for (const LastMoments& last : processes) {
    if (all.empty() && !waits.empty() && last.process().rank && !last.is_child)
      awaited.insert(&last);
  }
  for (const auto& [last, call] : waits) progress.waits.push_back(call);
  const auto is_waiting = [&](const LastMoments* last) {
    return waits.contains(last) || lags.contains(last);
  };
  std::ranges::remove_copy_if(awaited, std::back_inserter(progress.absent), is_waiting);

  // A rank that is missing because it waits in another group is not the cause.
  const auto root = std::ranges::min_element(all, {}, [&](const StuckCollective& stuck) {
    const auto absent = std::ranges::count_if(stuck.missing, std::not_fn(is_waiting));
    return std::tuple(-absent, stuck.unseen.empty(), stuck.missing.empty(),
                      stuck.entered.front().start);
  });
  if (root != all.end()) progress.stuck = *root;
  return progress;
}

}  // namespace tracerd::explain
