#include "trace/model/event.h"

namespace tracerd {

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
  for (const Event& event : block.events) {
    if (event.kind != EventKind::kGap)
      ++(event.Has(Event::kContinues) ? info.continuing : info.events);
    if (event.id != 0 && IsHostSpan(event.kind)) info.ids.Add(event.id);
    if (uint64_t key = 0; KeyOf(event, key)) info.keys.Add(key);
  }
  return info;
}

}  // namespace tracerd
