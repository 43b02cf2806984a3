#include "trace/analysis/thread_events.h"

#include <map>

namespace tracerd::analysis {

bool ForEachThreadEvent(
    store::Trace& trace, uint32_t track,
    const std::function<bool(const model::Event&, std::string_view args)>& visit) {
  std::vector<size_t> blocks;
  for (size_t block = 0; block < trace.blocks().size(); ++block) {
    if (trace.blocks()[block].track == track) blocks.push_back(block);
  }
  return ForEachThreadEvent(trace, blocks, visit);
}

bool ForEachThreadEvent(
    store::Trace& trace, std::span<const size_t> blocks,
    const std::function<bool(const model::Event&, std::string_view args)>& visit) {
  // Each block starts with copies of the spans that were open at the end of the one before.
  std::vector<std::pair<size_t, size_t>> blocks_and_copies;
  blocks_and_copies.reserve(blocks.size());
  size_t copies = 0;
  for (const size_t block : blocks) {
    blocks_and_copies.emplace_back(block, std::exchange(copies, trace.blocks()[block].continuing));
  }

  const auto key_of = [](const model::Event& span) { return std::pair(span.kind, span.id); };
  std::map<std::pair<model::EventKind, uint64_t>, std::pair<model::Event, std::string>> finished;
  for (const auto& [index, copied] : blocks_and_copies) {
    if (copied == 0) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (size_t i = 0; i < std::min(copied, block.events.size()); ++i) {
      const model::Event& span = block.events[i];
      if (!span.Has(model::Event::kContinues))
        finished[key_of(span)] = {span, block.args[span.args]};
    }
  }

  for (const auto& [index, copied] : blocks_and_copies) {
    const model::EventBlock block = trace.ReadEvents(index);
    for (size_t i = copied; i < block.events.size(); ++i) {
      const model::Event& event = block.events[i];
      const auto last =
          event.Has(model::Event::kContinues) ? finished.find(key_of(event)) : finished.end();
      if (last != finished.end() ? !visit(last->second.first, last->second.second)
                                 : !visit(event, block.args[event.args])) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace tracerd::analysis
