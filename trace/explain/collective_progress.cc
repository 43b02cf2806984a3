#include "trace/explain/collective_progress.h"

#include <absl/strings/str_replace.h>

#include <deque>

#include "trace/analysis/step_ranges.h"
#include "trace/analysis/summary.h"
#include "trace/explain/wording.h"
#include "trace/model/args_json.h"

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
             const model::Event& span, std::string_view args, Groups& groups) {
  Group& group = groups[model::TextOrJson(model::Args(args)[model::Key::kGroupName])];
  group.size = model::Args(args)[model::Key::kGroupSize].integer().value_or(0);
  const std::string& name = last.trace->strings()[span.name];
  const bool is_between_two = name.ends_with("send") || name.find("recv") != std::string::npos;
  if (is_between_two && model::Args(args)[model::Key::kBackend].text() == "gloo")
    group.is_comparable = false;

  const bool has_first_step = !steps.empty() && steps.front().number == 0;
  const bool has_every_call =
      has_first_step && last.process().overwritten + last.process().LostEvents() == 0;
  std::optional<int64_t> sequence = model::Args(args)[model::Key::kSequence].integer();
  if (!sequence && !is_between_two && has_every_call) sequence = ++group.members[&last].counted;
  if (!sequence) return;

  std::optional<int64_t> step =
      span.start >= last.step_began ? last.step : analysis::StepAt(steps, span.start);
  // The first step that a flight recorder still has may seem to begin too early.
  if (!steps.empty() && !has_first_step && span.start < steps.front().end) step.reset();
  std::deque<CollectiveCall>& calls = group.members[&last].calls;
  calls.insert(std::ranges::upper_bound(calls, *sequence, {}, &CollectiveCall::sequence),
               {&last, *sequence, step, span.start, span.name, span.stack});
  if (calls.size() > kMostCalls) calls.pop_front();
}

void AddCalls(const LastMoments& last, Groups& groups) {
  store::Trace& trace = *last.trace;
  const std::vector<analysis::StepRange> steps = analysis::FindStepRanges(trace, last.index);
  for (size_t index = 0; index < trace.blocks().size(); ++index) {
    const model::Track& track = trace.tracks()[trace.blocks()[index].track];
    if (track.process != last.index || track.kind != model::TrackKind::kThread) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (const model::Event& event : block.events) {
      if (event.args != 0 && !event.Has(model::Event::kContinues) &&
          trace.strings()[event.name].starts_with("collective: ")) {
        AddCall(last, steps, event, block.args[event.args], groups);
      }
    }
  }
}

void AddCompletions(store::Trace& trace, Groups& groups) {
  const absl::StatusOr<analysis::Summary> summary =
      analysis::Summarize({&trace, 1}, analysis::GroupBy::kKernel);
  if (!summary.ok()) return;
  for (const analysis::GroupProgress& progress : summary->collectives) {
    for (auto& [last, member] : groups[progress.group].members) {
      if (last->trace != &trace || last->process().pid != progress.pid || progress.completed == 0)
        continue;
      member.completed = member.counted != 0 ? progress.completed : progress.last_completed;
    }
  }
}

bool WaitsInCollective(const LastMoments& last) {
  const auto is_collective = [&](const model::Event& span) {
    const std::string& name = last.trace->strings()[span.name];
    return span.Has(model::Event::kUnfinished) &&
           (name.starts_with("gloo:") || name.starts_with("collective: "));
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
  const std::string plain =
      absl::StrReplaceAll(caller->trace->strings()[name], {{"collective: _", ""},
                                                           {"collective: ", ""},
                                                           {"allreduce", "all_reduce"},
                                                           {"allgather", "all_gather"},
                                                           {"alltoall", "all_to_all"}});
  return fmt::format("{} #{}", plain, sequence);
}

CollectiveProgress CompareCollectives(std::span<const LastMoments> processes) {
  Groups groups;
  for (const LastMoments& last : processes) AddCalls(last, groups);
  for (const LastMoments& last : processes) {
    if (last.index == 0 && !groups.empty()) AddCompletions(*last.trace, groups);
  }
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
