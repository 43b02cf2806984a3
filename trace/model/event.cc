#include "trace/model/event.h"

namespace tracerd::model {

std::string_view KindName(EventKind kind) {
  static constexpr std::array<std::string_view, kEventKinds> kNames = {
      "op",     "span",   "instant", "counter", "step",   "gap",    "runtime", "driver",
      "kernel", "memcpy", "memset",  "other",   "python", "module", "memory",  "sample"};
  const auto index = static_cast<size_t>(kind);
  return index < kNames.size() ? kNames[index] : "other";
}

BlockInfo Describe(const EventBlock& block) {
  BlockInfo info;
  info.track = block.track;
  info.rows = block.events.size();
  info.from = block.from;
  info.to = block.to;
  // Apart from `info`, so that they stay in registers.
  uint32_t gaps = 0;
  uint32_t continuing = 0;
  KeyRange ids;
  KeyRange keys;
  for (const Event& event : block.events) {
    if (event.kind == EventKind::kGap) {
      ++gaps;
    } else if (event.Has(Event::kContinues)) {
      ++continuing;
    }
    if (event.id != 0 && IsHostSpan(event.kind)) ids.Add(event.id);
    if (uint64_t key = 0; KeyOf(event, key)) keys.Add(key);
  }
  info.events = info.rows - gaps - continuing;
  info.continuing = continuing;
  info.ids = ids;
  info.keys = keys;
  return info;
}

}  // namespace tracerd::model
