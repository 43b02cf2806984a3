// Pairs one thread's begins and ends into spans, as they arrive.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "trace/model/block_builder.h"

namespace tracerd::model {

class ThreadTimeline {
 public:
  static constexpr size_t kMaxOpenSpans = 16384;

  explicit ThreadTimeline(uint32_t track) : block_(track) {}

  // Intern an event's args here just before adding it.
  BlockBuilder& block() { return block_; }

  // False, and nothing is kept, if kMaxOpenSpans are open.
  [[gnu::always_inline]] bool Begin(Event event, uint64_t key) {
    if (open_spans() >= kMaxOpenSpans) [[unlikely]] {
      return false;
    }
    event.start = Advance(event.start);
    event.flags |= Event::kContinues;
    const SpanContext inner = context().Enter(event, called_module());
    // Not push_back, which builds each on the stack and then stalls on copying it.
    open_.emplace_back() = {key, static_cast<uint32_t>(block_.events().size()), inner};
    block_.events().emplace_back() = event;
    return true;
  }

  // Begin, for a synchronous forward op, when fewer than kMaxOpenSpans are open. It is built in
  // place, as copying an Event that was just filled in stalls the processor.
  [[gnu::always_inline, gnu::flatten]] Event& BeginOp(int64_t start, FrameId stack, uint64_t key) {
    const auto row = static_cast<uint32_t>(block_.events().size());
    const ModuleId called = called_module();
    Event& op = block_.events().emplace_back();
    __builtin_prefetch(&op + kPrefetchedEvents, /*rw=*/1);
    OpenSpan& open = open_.emplace_back();
    // The outermost op reads its own context, which is still empty.
    const SpanContext& outer = (&open - (&open != open_.data() ? 1 : 0))->context;
    op.start = Advance(start);
    op.flags = Event::kContinues;
    open.key = key;
    open.row = row;
    open.context.forward = op.link = outer.forward;
    open.context.stack = op.stack = stack != 0 ? stack : outer.stack;
    open.context.module = op.module = outer.ModuleUnder(called);
    open.context.called_module = called;
    return op;
  }

  // Ends the newest open span with that key, and cuts those left open inside it.
  bool End(uint64_t key, int64_t time, uint8_t flags = 0) {
    if (open_.empty() || open_.back().key != key) [[unlikely]] {
      return EndOuter(key, time);
    }
    Close(open_.back().row, Advance(time), flags);
    open_.pop_back();
    return true;
  }

  // The start of the newest open span with that key that began by `time`.
  std::optional<int64_t> FindOpen(uint64_t key, int64_t time) const;
  // Ends that span on behalf of another thread, which makes it asynchronous.
  void EndFromOtherThread(uint64_t key, int64_t time);

  // Makes the open user spans that began since then asynchronous, as their task has given the
  // thread up. Returns how many spans it looked at.
  size_t SuspendSpansSince(int64_t time);

  // Python and module calls. They and the spans above never cut one another.
  bool Enter(Event event, uint64_t key);
  // Ends the newest open call with that key, if any, and cuts those left open inside it.
  void Leave(uint64_t key, int64_t time);
  // Given the keys of the frames that really run, outermost first, cuts the open calls that are not
  // among them. Returns how many of the frames are open. Calls for which `is_frame` is false, such
  // as of built-ins, go with their callers.
  size_t KeepCalls(std::span<const uint64_t> frames, bool (*is_frame)(uint64_t key));

  void AddInstant(Event event);

  // After a gap, or when the thread ends, the open spans' ends can no longer be trusted.
  void CutOpenSpans(int64_t time);

  Event* InnermostOpen() { return open_.empty() ? nullptr : &block_.events()[open_.back().row]; }
  bool IsInnermost(uint64_t key) const { return !open_.empty() && open_.back().key == key; }
  SpanContext context() const { return open_.empty() ? SpanContext{} : open_.back().context; }
  ModuleId called_module() const { return calls_.empty() ? 0 : calls_.back().module; }
  bool IsInsideOp() const;
  // Makes the innermost open span, and what later begins in it, part of a backward op.
  void MarkInnermostAsBackward(uint64_t sequence);

  size_t open_spans() const { return open_.size() + calls_.size(); }
  size_t open_host_spans() const { return open_.size(); }
  int64_t now() const { return now_; }

  bool HasNews() const { return has_news_; }
  EventBlock Seal();

 private:
  static constexpr int kPrefetchedEvents = 16;

  struct OpenSpan {
    uint64_t key;
    uint32_t row;
    SpanContext context;
  };

  struct OpenCall {
    uint64_t key;
    uint64_t id;
    uint32_t row;
    ModuleId module;
  };

  // Cores' clocks can disagree by a few ticks. A thread's time never goes back.
  int64_t Advance(int64_t time) {
    has_news_ = true;
    return now_ = std::max(now_, time);
  }

  void Close(uint32_t row, int64_t time, uint8_t flags) {
    Event& event = block_.events()[row];
    event.end = time;
    event.flags = (event.flags & ~Event::kContinues) | flags;
  }

  void CutCallsFrom(size_t index, int64_t time);
  bool EndOuter(uint64_t key, int64_t time);
  std::optional<size_t> IndexOfOpen(uint64_t key, int64_t time) const;

  BlockBuilder block_;
  std::vector<OpenSpan> open_;
  std::vector<OpenCall> calls_;
  std::optional<int64_t> sealed_until_;
  int64_t now_ = -kMaxTime;
  bool has_news_ = false;
};

}  // namespace tracerd::model
