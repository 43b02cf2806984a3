#include "trace/model/thread_timeline.h"

namespace tracerd {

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
  Close(open_[*index], time, 0);
  size_t kept = *index;
  for (size_t i = *index + 1; i < open_.size(); ++i) {
    if (!cuts_inner) {
      open_[kept++] = open_[i];
    } else if (is_async(open_[i])) {
      // It outlives the span, so it must stop passing that span's context on.
      open_[kept] = {open_[i].key, open_[i].row,
                     kept > 0 ? open_[kept - 1].context : SpanContext{}};
      ++kept;
    } else {
      Close(open_[i], time, Event::kCut);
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
  Close(open_[*index], time, Event::kAsync);
  open_.erase(open_.begin() + static_cast<ptrdiff_t>(*index));
  has_news_ = true;
}

void ThreadTimeline::MarkInnermostAsBackward(uint64_t sequence) {
  Event& event = block_.events()[open_.back().row];
  event.flags |= Event::kBackward | Event::kHasSequence;
  event.value = sequence;
  open_.back().context = open_.back().context.Enter(event);
}

void ThreadTimeline::AddInstant(Event event) {
  event.start = event.end = Advance(event.start);
  block_.events().push_back(event);
}

void ThreadTimeline::CutOpenSpans(int64_t time) {
  for (const OpenSpan& span : open_) Close(span, Advance(time), Event::kCut);
  open_.clear();
}

EventBlock ThreadTimeline::Seal() {
  for (uint32_t i = 0; i < open_.size(); ++i) {
    block_.events()[open_[i].row].end = now_;
    open_[i].row = i;
  }
  const int64_t from = sealed_until_ ? *sealed_until_ : block_.events().front().start;
  sealed_until_ = now_;
  has_news_ = false;
  return block_.Seal(from, now_);
}

}  // namespace tracerd
