// Pairs one thread's begins and ends into spans, as they arrive.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "trace/model/block_builder.h"

namespace tracerd {

class ThreadTimeline {
 public:
  static constexpr size_t kMaxOpenSpans = 16384;

  explicit ThreadTimeline(uint32_t track) : block_(track) {}

  // Intern an event's args here just before adding it.
  BlockBuilder& block() { return block_; }

  // False, and nothing is kept, if kMaxOpenSpans are open.
  [[gnu::always_inline]] bool Begin(Event event, uint64_t key) {
    if (open_.size() >= kMaxOpenSpans) [[unlikely]] {
      return false;
    }
    event.start = Advance(event.start);
    event.flags |= Event::kContinues;
    const SpanContext outer = open_.empty() ? SpanContext{} : open_.back().context;
    const SpanContext inner = outer.Enter(event);
    // Not push_back, which builds each on the stack and then stalls on copying it.
    open_.emplace_back() = {key, static_cast<uint32_t>(block_.events().size()), inner};
    block_.events().emplace_back() = event;
    return true;
  }

  // Ends the newest open span with that key, and cuts those left open inside it.
  bool End(uint64_t key, int64_t time) {
    if (open_.empty() || open_.back().key != key) [[unlikely]] {
      return EndOuter(key, time);
    }
    Close(open_.back(), Advance(time), 0);
    open_.pop_back();
    return true;
  }

  // The start of the newest open span with that key that began by `time`.
  std::optional<int64_t> FindOpen(uint64_t key, int64_t time) const;
  // Ends that span on behalf of another thread, which makes it asynchronous.
  void EndFromOtherThread(uint64_t key, int64_t time);

  void AddInstant(Event event);

  // After a gap, or when the thread ends, the open spans' ends can no longer be trusted.
  void CutOpenSpans(int64_t time);

  const Event* InnermostOpen() const {
    return open_.empty() ? nullptr : &block_.events()[open_.back().row];
  }
  // Makes the innermost open span, and what later begins in it, part of a backward op.
  void MarkInnermostAsBackward(uint64_t sequence);

  size_t open_spans() const { return open_.size(); }
  int64_t now() const { return now_; }

  bool HasNews() const { return has_news_; }
  EventBlock Seal();

 private:
  struct OpenSpan {
    uint64_t key;
    uint32_t row;
    SpanContext context;
  };

  // Cores' clocks can disagree by a few ticks. A thread's time never goes back.
  int64_t Advance(int64_t time) {
    has_news_ = true;
    return now_ = std::max(now_, time);
  }

  void Close(const OpenSpan& span, int64_t time, uint8_t flags) {
    Event& event = block_.events()[span.row];
    event.end = time;
    event.flags = (event.flags & ~Event::kContinues) | flags;
  }

  bool EndOuter(uint64_t key, int64_t time);
  std::optional<size_t> IndexOfOpen(uint64_t key, int64_t time) const;

  BlockBuilder block_;
  std::vector<OpenSpan> open_;
  std::optional<int64_t> sealed_until_;
  int64_t now_ = -kMaxTime;
  bool has_news_ = false;
};

}  // namespace tracerd
