#include "trace/explain/collective_progress.h"

#include <deque>

#include "trace/analysis/collectives.h"
#include "trace/analysis/steps.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostCalls = 1U << 16;  // of one rank in one group; the newest are kept

struct Member {
  std::deque<CollectiveCall> calls;
  std::optional<int64_t> completed;  // nothing if no completion was recorded
  int64_t counted = 0;               // for a backend that has no sequence numbers, such as MPI

  const CollectiveCall* Find(int64_t sequence) const {
    const auto call = std::ranges::lower_bound(calls, sequence, {}, &CollectiveCall::sequence);
    return call != calls.end() && call->sequence == sequence ? &*call : nullptr;
  }
};

struct Group {
  int64_t size = 0;
  // gloo's sends and receives use numbers up, on their two ranks alone.
  bool is_comparable = true;
  std::map<const LastMoments*, Member> members;
};

using Groups = std::map<std::string, Group>;

void AddCall(const LastMoments& last, const std::vector<analysis::StepRange>& steps,
             const analysis::CollectiveCall& call, const analysis::Message& message, Group& group) {
  group.size = message.group_size.value_or(0);
  const bool is_between_two = model::IsPointToPoint(message.kind);
  if (is_between_two && message.backend == model::Backend::kGloo) group.is_comparable = false;

  const bool has_first_step = !steps.empty() && steps.front().number == 0;
  const bool has_every_call =
      has_first_step && last.process().overwritten + last.process().LostEvents() == 0;
  if (call.sequence < 0 && (is_between_two || !has_every_call)) return;
  Member& member = group.members[&last];
  const int64_t sequence = call.sequence >= 0 ? call.sequence : ++member.counted;
  if (call.is_complete) member.completed = std::max(member.completed.value_or(0), sequence);

  std::optional<int64_t> step =
      call.start >= last.step_began ? last.step : analysis::StepAt(steps, call.start);
  // The first step that a flight recorder still has may seem to begin too early.
  if (!steps.empty() && !has_first_step && call.start < steps.front().end) step.reset();
  member.calls.insert(
      std::ranges::upper_bound(member.calls, sequence, {}, &CollectiveCall::sequence),
      {&last, sequence, step, call.start, message.kind, call.name, call.stack});
  if (member.calls.size() > kMostCalls) member.calls.pop_front();
}

void AddCalls(const LastMoments& last, Groups& groups) {
  correlate::Correlator correlator(*last.trace);
  const analysis::Collectives index =
      analysis::IndexCollectives(*last.trace, correlator, last.index);
  if (index.calls.empty()) return;
  const analysis::Steps steps = analysis::FindSteps(*last.trace, last.index);
  for (const analysis::CollectiveCall& call : index.calls) {
    const analysis::Message& message = index.messages[call.message];
    if (call.is_own) AddCall(last, steps.ranges, call, message, groups[message.group]);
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
  // A rank that has yet to make its first call is missing only from a group of all.
  for (const LastMoments& last : processes) {
    const auto has_its_rank = [&](const auto& member) {
      return member.first->process().rank == last.process().rank;
    };
    const bool is_of_group =
        last.process().world_size == group.size && last.process().rank && !last.is_child;
    if (is_of_group && std::ranges::none_of(group.members, has_its_rank))
      stuck.missing.push_back(&last);
  }
  const bool is_uneven = group.is_comparable && least != most;
  if (!is_uneven && stuck.missing.empty() && (!knows_completions || completed >= most))
    return std::nullopt;
  const int64_t oldest = group.members.begin()->second.calls.front().sequence;
  const int64_t sequence = is_uneven && stuck.missing.empty()
                               ? least + 1
                               : std::clamp(completed + 1, std::min(oldest, least), least);
  for (const auto& [last, member] : group.members) {
    if (const CollectiveCall* call =
            group.is_comparable ? member.Find(sequence) : &member.calls.back()) {
      stuck.entered.push_back(*call);
    } else if (member.calls.back().sequence < sequence) {
      stuck.missing.push_back(last);
    }
  }
  stuck.unseen_ranks = group.size - std::ssize(stuck.entered) - std::ssize(stuck.missing);
  return stuck.entered.empty() ? std::nullopt : std::optional(std::move(stuck));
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
  return fmt::format("{} #{}", NameCollective(kind, caller->trace->strings()[name]), sequence);
}

CollectiveProgress CompareCollectives(std::span<const LastMoments> processes) {
  Groups groups;
  for (const LastMoments& last : processes) AddCalls(last, groups);
  std::vector<StuckCollective> all;
  CollectiveProgress progress;
  for (const auto& [name, group] : groups) {
    if (group.members.empty()) continue;
    if (std::optional<StuckCollective> stuck = FindStuck(group, processes))
      all.push_back(*std::move(stuck));
    if (!progress.skipped) progress.skipped = FindSkipped(group);
  }
  // A rank that is missing because it waits in another group is not the cause.
  const auto waits = [&](const LastMoments* last) {
    return std::ranges::any_of(all, [&](const StuckCollective& other) {
      return std::ranges::count(other.entered, last, &CollectiveCall::caller) != 0;
    });
  };
  const auto root = std::ranges::min_element(all, {}, [&](const StuckCollective& stuck) {
    return std::tuple(std::ranges::all_of(stuck.missing, waits), stuck.missing.empty(),
                      stuck.entered.front().start);
  });
  if (root != all.end()) progress.stuck = *root;
  return progress;
}

}  // namespace tracerd::explain
