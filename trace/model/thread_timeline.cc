#include "trace/model/thread_timeline.h"

namespace tracerd::model {

std::optional<size_t> ThreadTimeline::IndexOfOpen(uint64_t key, int64_t time) const {
  for (size_t i = open_.size(); i-- > 0;) {
    if (open_[i].key == key && block_.events()[open_[i].row].start <= time) return i;
  }
  return std::nullopt;
}

bool ThreadTimeline::EndOuter(uint64_t key, int64_t time) {
  const std::optional<size_t> index = IndexOfOpen(key, kMaxTime);
  if (!index) return false;
  time = Advance(time);
  const auto is_async = [&](const OpenSpan& span) {
    return block_.events()[span.row].Has(Event::kAsync);
  };
  const bool cuts_inner = !is_async(open_[*index]);
  Close(open_[*index].row, time, 0);
  size_t kept = *index;
  for (size_t i = *index + 1; i < open_.size(); ++i) {
    if (!cuts_inner) {
      open_[kept++] = open_[i];
    } else if (is_async(open_[i])) {
      // The async span outlives the one that ends, so it must stop passing that one's context on.
      open_[kept] = {open_[i].key, open_[i].row,
                     kept > 0 ? open_[kept - 1].context : SpanContext{}};
      ++kept;
    } else {
      Close(open_[i].row, time, Event::kCut);
    }
  }
  open_.resize(kept);
  return true;
}

std::optional<int64_t> ThreadTimeline::FindOpen(uint64_t key, int64_t time) const {
  const std::optional<size_t> index = IndexOfOpen(key, time);
  if (!index) return std::nullopt;
  return block_.events()[open_[*index].row].start;
}

void ThreadTimeline::EndFromOtherThread(uint64_t key, int64_t time) {
  const std::optional<size_t> index = IndexOfOpen(key, time);
  if (!index) return;
  Close(open_[*index].row, time, Event::kAsync);
  open_.erase(open_.begin() + static_cast<ptrdiff_t>(*index));
  has_news_ = true;
}

size_t ThreadTimeline::SuspendSpansSince(int64_t time) {
  size_t seen = 0;
  for (auto span = open_.rbegin(); span != open_.rend(); ++span, ++seen) {
    Event& event = block_.events()[span->row];
    if (event.start < time) break;
    if (event.kind == EventKind::kSpan) event.flags |= Event::kAsync;
  }
  return seen;
}

void ThreadTimeline::MarkInnermostAsBackward(uint64_t sequence) {
  Event& event = block_.events()[open_.back().row];
  event.flags |= Event::kBackward | Event::kHasSequence;
  event.value = sequence;
  open_.back().context = open_.back().context.Enter(event, called_module());
}

bool ThreadTimeline::IsInsideOp() const {
  return std::any_of(open_.rbegin(), open_.rend(), [&](const OpenSpan& span) {
    const Event& event = block_.events()[span.row];
    return event.kind == EventKind::kOp && !event.Has(Event::kAsync);
  });
}

bool ThreadTimeline::Enter(Event event, uint64_t key) {
  if (open_spans() >= kMaxOpenSpans) return false;
  event.start = Advance(event.start);
  event.flags |= Event::kContinues;
  event.link = calls_.empty() ? 0 : calls_.back().id;
  const ModuleId module = event.module != 0 ? event.module : called_module();
  calls_.emplace_back() = {key, event.id, static_cast<uint32_t>(block_.events().size()), module};
  block_.events().emplace_back() = event;
  return true;
}

void ThreadTimeline::Leave(uint64_t key, int64_t time) {
  for (size_t i = calls_.size(); i-- > 0;) {
    if (calls_[i].key != key) continue;
    CutCallsFrom(i + 1, time);
    Close(calls_[i].row, Advance(time), 0);
    calls_.pop_back();
    return;
  }
}

size_t ThreadTimeline::KeepCalls(std::span<const uint64_t> frames, bool (*is_frame)(uint64_t)) {
  size_t matched = 0;
  for (size_t i = 0; i < calls_.size(); ++i) {
    if (!is_frame(calls_[i].key)) continue;
    if (matched < frames.size() && frames[matched] == calls_[i].key) {
      ++matched;
    } else {
      CutCallsFrom(i, now_);
    }
  }
  return matched;
}

void ThreadTimeline::CutCallsFrom(size_t index, int64_t time) {
  for (; calls_.size() > index; calls_.pop_back()) {
    Close(calls_.back().row, Advance(time), Event::kCut);
  }
}

void ThreadTimeline::AddInstant(Event event) {
  event.start = event.end = Advance(event.start);
  block_.events().push_back(event);
}

void ThreadTimeline::CutOpenSpans(int64_t time) {
  for (const OpenSpan& span : open_) Close(span.row, Advance(time), Event::kCut);
  open_.clear();
  CutCallsFrom(0, time);
}

EventBlock ThreadTimeline::Seal() {
  // The open ones start the next block, in the order of their rows.
  auto span = open_.begin();
  auto call = calls_.begin();
  for (uint32_t next = 0; next < open_spans(); ++next) {
    const bool is_span = call == calls_.end() || (span != open_.end() && span->row < call->row);
    uint32_t& row = is_span ? (span++)->row : (call++)->row;
    block_.events()[std::exchange(row, next)].end = now_;
  }
  const int64_t from = sealed_until_ ? *sealed_until_ : block_.events().front().start;
  sealed_until_ = now_;
  has_news_ = false;
  return block_.Seal(from, now_);
}

}  // namespace tracerd::model
