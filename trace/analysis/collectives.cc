#include "trace/analysis/collectives.h"

#include <algorithm>
#include <deque>

namespace tracerd::analysis {
namespace {

using model::Key;
using Queue = std::deque<CollectiveCall*>;

// Takes the first of the calls, if that was made by then.
CollectiveCall* Take(Queue& calls, int64_t time) {
  if (calls.empty() || calls.front()->start > time) return nullptr;
  CollectiveCall* call = calls.front();
  calls.pop_front();
  return call;
}

}  // namespace

std::optional<int64_t> Message::Bytes() const {
  const std::optional<int64_t> each = model::BytesOfType(dtype);
  int64_t total = 0;
  if (!elements || !each || __builtin_mul_overflow(*elements, *each, &total)) return std::nullopt;
  return total;
}

int64_t Collectives::DeviceTime() const {
  uint64_t time = 0;  // wraps, as a file can claim any times
  for (const Transfer& each : transfers)
    time += each.is_kernel && each.has_ended ? each.length() : 0;
  return static_cast<int64_t>(time);
}

std::vector<GroupProgress> Collectives::ProgressByGroup(int64_t pid) const {
  std::map<std::string_view, GroupProgress> groups;
  for (const CollectiveCall& call : calls) {
    GroupProgress& group = groups[messages[call.message].group];
    const auto sequence = call.sequence >= 0 ? std::optional(call.sequence) : std::nullopt;
    ++group.enqueued;
    group.last_enqueued = std::max(group.last_enqueued, sequence);
    if (!call.is_complete) continue;
    ++group.completed;
    group.last_completed = std::max(group.last_completed, sequence);
  }
  std::vector<GroupProgress> all;
  for (auto& [name, group] : groups) {
    group.pid = pid;
    group.group = name;
    all.push_back(std::move(group));
  }
  return all;
}

void CollectiveIndexer::Add(const model::EventBlock& block) {
  const model::TrackKind kind = trace_.tracks()[block.track].kind;
  if (kind == model::TrackKind::kThread) AddThread(block);
  if (kind == model::TrackKind::kStream) AddStream(block);
}

void CollectiveIndexer::AddThread(const model::EventBlock& block) {
  for (const model::Event& span : block.events) {
    const model::Role role = trace_.MeaningOf(span).role;
    if (role != model::Role::kCollectiveCall && role != model::Role::kCollective) continue;
    if (span.Has(model::Event::kContinues) || !model::IsHostSpan(span.kind)) continue;
    const model::Args args(block.args[span.args]);
    if (role == model::Role::kCollectiveCall) {
      AddCall(block.track, span, args);
      continue;
    }
    index_.transfers.push_back({PartOf(block.track, span, args), std::nullopt, span.name, false,
                                !span.Has(model::Event::kUnfinished | model::Event::kCut)});
    origins_.push_back({block.track, 0});
  }
}

void CollectiveIndexer::AddCall(uint32_t track, const model::Event& span, model::Args args) {
  const std::string_view stated = args[Key::kCollectiveName].text();
  if (model::NamesCollectiveWait(stated)) return;
  const model::Meaning meaning = trace_.MeaningOf(span);
  CollectiveCall part{
      PartOf(track, span, args), {}, !stated.empty(), meaning.Has(model::Meaning::kOwnCall)};
  if (meaning.backend != model::Backend::kUnknown) index_.launches.push_back(part);

  Thread& thread = threads_[trace_.tracks()[track].tid];
  CollectiveCall* open = thread.calls.empty() ? nullptr : &thread.calls.back();
  // A span that crossed a block's edge comes after the spans inside it.
  const bool overlaps = open != nullptr && span.start < open->end && open->start < span.end;
  // One op, such as a coalesced one, may make several calls in turn.
  const bool is_next =
      overlaps && open->is_described && part.is_described && span.start >= thread.inner_end;
  thread.inner_end = span.end;
  if (is_next) part.end = std::exchange(open->end, span.start);
  if (!overlaps || is_next) open = &thread.calls.emplace_back(part);
  if (part.is_own) open->name = span.name;
  // The agent numbers a group's calls the same on every rank.
  if (part.is_own || (part.is_described && !open->is_described))
    std::swap<CollectivePart>(*open, part);
  open->start = std::min(open->start, part.start);
  open->end = std::max(open->end, part.end);
  open->is_described |= part.is_described;
  open->is_own |= part.is_own;
  open->ids.Add(span.id);
  Complete(*open, part);
}

void CollectiveIndexer::AddStream(const model::EventBlock& block) {
  model::EventBlock kernels{block.track, block.from, block.to, {}};
  for (const model::Event& work : block.events) {
    if (work.kind == model::EventKind::kKernel &&
        trace_.MeaningOf(work).role == model::Role::kCollective) {
      kernels.events.push_back(work);
    }
  }
  std::vector<model::Link> links;
  correlator_.Complete(kernels, links);
  for (size_t i = 0; i < links.size(); ++i) {
    const model::Event& kernel = kernels.events[i];
    const model::Link& link = links[i];
    const model::Args args(block.args[kernel.args]);
    Transfer transfer{PartOf(block.track, kernel, args), std::nullopt, kernel.name, true,
                      !kernel.Has(model::Event::kUnfinished)};
    transfer.stack = link.stack;
    if (link.Has(model::Link::kHasLaunch)) transfer.called = link.launch_start;
    // An all-to-all runs as a SendRecv kernel, so the span around the launch knows better.
    if (const model::Meaning span = trace_.MeaningOfSpan(link.span_name);
        span.role == model::Role::kCollectiveCall) {
      transfer.label = link.span_name;
      Message message = index_.messages[transfer.message];
      if (!args[Key::kCollectiveName] && span.collective != model::CollectiveKind::kUnknown)
        message.kind = span.collective;
      transfer.message = Intern(std::move(message));
    }
    index_.transfers.push_back(transfer);
    const bool has_op = link.Has(model::Link::kHasOp);
    origins_.push_back({has_op ? link.op_track : link.launch_track, has_op ? link.op_id : 0});
  }
}

CollectivePart CollectiveIndexer::PartOf(uint32_t track, const model::Event& event,
                                         model::Args args) {
  const model::Meaning meaning = trace_.MeaningOf(event);
  Message message{model::CollectiveNamed(args[Key::kCollectiveName].text()),
                  model::BackendNamed(args[Key::kBackend].text()),
                  std::string(args[Key::kGroupName].text()),
                  args[Key::kGroupSize].integer(),
                  args[Key::kInputElements].integer(),
                  std::string(args[Key::kDtype].text())};
  if (message.kind == model::CollectiveKind::kUnknown) message.kind = meaning.collective;
  if (message.backend == model::Backend::kUnknown) message.backend = meaning.backend;
  return {{event.start, event.end},
          args[Key::kSequence].integer().value_or(-1),
          Intern(std::move(message)),
          track,
          event.name,
          event.stack};
}

void CollectiveIndexer::Complete(CollectivePart& part, const CollectivePart& other) {
  if (part.sequence < 0) part.sequence = other.sequence;
  if (part.stack == 0) part.stack = other.stack;
  if (part.message == other.message) return;
  Message message = index_.messages[part.message];
  const auto fill = [&](auto member) {
    if (message.*member == Message().*member)
      message.*member = index_.messages[other.message].*member;
  };
  std::apply([&](auto... members) { (fill(members), ...); },
             std::tuple(&Message::kind, &Message::backend, &Message::group, &Message::group_size,
                        &Message::elements, &Message::dtype));
  part.message = Intern(std::move(message));
}

// A backend runs some kinds as others, so the call knows the kind, and the transfer the backend.
void CollectiveIndexer::Join(Transfer& transfer, CollectiveCall& call) {
  CollectivePart known = call;
  Complete(known, transfer);
  Message message = index_.messages[known.message];
  message.backend = index_.messages[transfer.message].backend;
  transfer.message = Intern(std::move(message));
  transfer.sequence = known.sequence;
  transfer.stack = known.stack;
  if (!transfer.is_kernel) transfer.called = call.start;
  call.is_complete |= transfer.has_ended;
}

uint32_t CollectiveIndexer::Intern(Message message) {
  const auto [known, is_new] = message_ids_.try_emplace(std::move(message), message_ids_.size());
  if (is_new) index_.messages.push_back(known->first);
  return known->second;
}

CollectiveCall* CollectiveIndexer::CallAt(uint32_t track, int64_t time) {
  std::vector<CollectiveCall>& calls = threads_[trace_.tracks()[track].tid].calls;
  const auto after = std::ranges::upper_bound(calls, time, {}, &CollectiveCall::start);
  return after != calls.begin() && time <= after[-1].end ? &after[-1] : nullptr;
}

CollectiveCall* CollectiveIndexer::CallWithOp(Origin origin) {
  std::vector<CollectiveCall>& calls = threads_[trace_.tracks()[origin.track].tid].calls;
  const auto call = std::ranges::partition_point(
      calls, [&](const CollectiveCall& each) { return each.ids.max < origin.op; });
  return call != calls.end() && call->ids.min <= origin.op ? &*call : nullptr;
}

// A group's workers take its calls in order, but may overtake another group's. So a span goes to
// the oldest waiting call of its own kind if there is one, and else to the oldest of any.
void CollectiveIndexer::JoinWorkersSpans(std::vector<Transfer*> spans,
                                         const std::set<CollectiveCall*>& joined) {
  const auto message_of = [&](const CollectivePart* part) -> const Message& {
    return index_.messages[part->message];
  };
  std::vector<CollectiveCall*> waiting;
  for (auto& [tid, thread] : threads_) {
    for (CollectiveCall& call : thread.calls) {
      const Message& message = message_of(&call);
      const bool has_workers =
          message.backend == model::Backend::kUnknown || !model::LaunchesKernels(message.backend);
      if (has_workers && !joined.contains(&call) && !model::IsPointToPoint(message.kind))
        waiting.push_back(&call);
    }
  }
  std::ranges::sort(waiting, {}, &CollectiveCall::start);
  std::ranges::sort(spans, {}, &Transfer::start);
  std::map<model::CollectiveKind, Queue> of_kind;
  for (CollectiveCall* call : waiting) of_kind[message_of(call).kind].push_back(call);

  std::vector<Transfer*> left;
  model::Interval busy{-model::kMaxTime, -model::kMaxTime};
  for (Transfer* span : spans) {
    Queue& calls = of_kind[message_of(span).kind];
    // A call that the workers passed over, and then were idle, has lost its span.
    while (calls.size() > 1 && calls[0]->start < busy.start && calls[1]->start > busy.end &&
           calls[1]->start <= span->start) {
      calls.pop_front();
    }
    busy = {span->start, std::max(busy.end, span->end)};
    CollectiveCall* call = Take(calls, span->start);
    call != nullptr ? Join(*span, *call) : left.push_back(span);
  }
  Queue rest;
  for (const auto& [kind, calls] : of_kind) rest.insert(rest.end(), calls.begin(), calls.end());
  std::ranges::sort(rest, {}, &CollectiveCall::start);
  for (Transfer* span : left) {
    if (CollectiveCall* call = Take(rest, span->start)) Join(*span, *call);
  }
}

Collectives CollectiveIndexer::Finish() {
  // Where calls are described, one that is not made no transfer, as under fake tensors.
  const bool has_descriptions = std::ranges::any_of(threads_, [](const auto& thread) {
    return std::ranges::any_of(thread.second.calls, &CollectiveCall::is_described);
  });
  for (auto& [tid, thread] : threads_) {
    std::erase_if(thread.calls, [&](const CollectiveCall& call) {
      return !call.is_described && (has_descriptions || index_.messages[call.message].kind ==
                                                            model::CollectiveKind::kUnknown);
    });
    std::ranges::stable_sort(thread.calls, {}, &CollectiveCall::start);
  }
  for (CollectivePart& launch : index_.launches) {
    if (const CollectiveCall* call = CallAt(launch.track, launch.start)) Complete(launch, *call);
  }
  std::vector<Transfer*> of_workers;
  std::set<CollectiveCall*> joined;
  for (size_t i = 0; i < index_.transfers.size(); ++i) {
    Transfer& transfer = index_.transfers[i];
    const std::optional<int64_t> time = transfer.is_kernel ? transfer.called : transfer.start;
    if (CollectiveCall* call = time ? CallAt(origins_[i].track, *time) : nullptr) {
      Join(transfer, *call);
      if (!transfer.is_kernel) joined.insert(call);
    } else if (const CollectiveCall* captured = CallWithOp(origins_[i]); captured != nullptr) {
      // A CUDA graph replays the call, though not its number.
      CollectivePart again = *captured;
      again.sequence = -1;
      Complete(transfer, again);
    } else if (!transfer.is_kernel &&
               !model::IsPointToPoint(index_.messages[transfer.message].kind)) {
      of_workers.push_back(&transfer);
    }
  }
  if (!of_workers.empty()) JoinWorkersSpans(std::move(of_workers), joined);
  for (const auto& [tid, thread] : threads_)
    index_.calls.insert(index_.calls.end(), thread.calls.begin(), thread.calls.end());
  std::ranges::stable_sort(index_.calls, {}, &CollectiveCall::start);
  std::ranges::stable_sort(index_.launches, {}, &CollectivePart::start);
  std::ranges::stable_sort(index_.transfers, {}, &Transfer::start);
  return std::move(index_);
}

Collectives IndexCollectives(store::Trace& trace, correlate::Correlator& correlator,
                             uint32_t process) {
  CollectiveIndexer indexer(trace, correlator);
  for (const size_t block : trace.BlocksOf(process)) indexer.Add(trace.ReadEvents(block));
  return indexer.Finish();
}

}  // namespace tracerd::analysis
