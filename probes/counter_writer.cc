#include "probes/counter_writer.h"

#include <bit>

namespace tracerd::probes {

void CounterWriter::Add(const model::ProbeCounter& counter, int64_t time, double value) {
  const std::string name = counter.NameOn(track_);
  if (!trace_.processes()[track_.process].declared.contains(name))
    trace_.EditProcess(track_.process).declared[name] = counter.Declared();
  model::BlockBuilder& block = Block();
  block.events().push_back({.start = time,
                            .end = time,
                            .value = std::bit_cast<uint64_t>(value),
                            .name = trace_.Intern(name),
                            .kind = model::EventKind::kCounter});
  if (block.IsFull()) Flush();
}

void CounterWriter::AddInstant(std::string_view name, int64_t time, std::string_view args) {
  const uint32_t interned = Block().InternArgs(args);
  Block().events().push_back({.start = time,
                              .end = time,
                              .name = trace_.Intern(name),
                              .args = interned,
                              .kind = model::EventKind::kInstant});
}

void CounterWriter::Flush() {
  if (block_ && !block_->events().empty()) trace_.AddBlock(block_->Seal());
}

}  // namespace tracerd::probes
