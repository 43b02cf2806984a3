#include "trace/import/span_pairer.h"

#include <algorithm>

#include "base/text.h"
#include "trace/model/args.h"

namespace tracerd::importer::kineto {

absl::Status SpanPairer::Begin(const RawEvent& raw, uint64_t order) {
  if (++open_ > kMaxOpenSpans) {
    return absl::InvalidArgumentError("more than " + FormatCount(kMaxOpenSpans) +
                                      R"( "B" events are open at once)");
  }
  threads_[{raw.pid, raw.tid}].push_back({raw, order});
  last_begin_ = std::max(last_begin_, raw.time.value_or(0));
  return absl::OkStatus();
}

absl::Status SpanPairer::End(const RawEvent& raw) {
  const auto thread = threads_.find({raw.pid, raw.tid});
  if (thread == threads_.end()) {
    ++lone_ends_;
    return absl::OkStatus();
  }
  Open span = std::move(thread->second.back());
  thread->second.pop_back();
  if (thread->second.empty()) threads_.erase(thread);
  --open_;

  if (const model::Args last = raw.args.args(); !last.empty()) {
    const model::ArgsBuilder first = std::exchange(span.event.args, raw.args);
    for (const model::Member& arg : first.args()) {
      if (!(arg.key == model::Key::kNamed ? last.Named(arg.name) : last[arg.key]))
        span.event.args.Add(arg);
    }
  }
  if (raw.correlation != 0) span.event.correlation = raw.correlation;
  span.event.flags |= raw.flags;
  return Close(span, raw.time.value_or(0));
}

absl::Status SpanPairer::Finish() {
  const int64_t end = std::max(assembler_.end(), last_begin_);
  for (auto& [thread, spans] : threads_) {
    for (Open& span : spans) {
      span.event.flags |= model::Event::kUnfinished;
      RETURN_IF_ERROR(Close(span, end));
    }
  }
  return absl::OkStatus();
}

absl::Status SpanPairer::Close(Open& span, int64_t end) {
  span.event.phase = 'X';
  span.event.duration = end - span.event.time.value_or(0);
  return assembler_.Add(span.event, span.order);
}

}  // namespace tracerd::importer::kineto
