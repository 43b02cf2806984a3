#include "agent/cupti/unfinished_work.h"

#include <algorithm>
#include <map>

namespace tracerd::agent::cupti {
namespace {

// A job may make streams without end, and the old ones are then of no interest.
constexpr size_t kMaxStreams = 4096;

uint64_t StreamOf(const abi::DeviceRecord& record) {
  return uint64_t{record.context} << 32 | record.stream;
}

// Correlation ids rise with each call, and may wrap.
bool IsBefore(uint32_t first, uint32_t second) { return static_cast<int32_t>(second - first) > 0; }

}  // namespace

void UnfinishedWork::NoteFinished(const abi::DeviceRecord& record) {
  if (streams_.size() > kMaxStreams) streams_.clear();
  Ending& last = streams_[StreamOf(record)];
  if (record.end > last.time) last = {record.correlation, record.end};
}

void UnfinishedWork::NoteCall(const abi::CallRecord& call) {
  recent_calls_[calls_++ % recent_calls_.size()] = {call.correlation, call.end};
}

uint64_t UnfinishedWork::StartOf(const Added& added) {
  const abi::DeviceRecord& record = added.piece.record;
  if (record.start != 0) return record.start;
  uint64_t start = std::max(added.not_before, streams_[StreamOf(record)].time);
  for (const Ending& call : recent_calls_) {
    if (call.correlation == record.correlation) start = std::max(start, call.time);
  }
  return start;
}

UnfinishedWork::Found UnfinishedWork::Take(uint64_t now) {
  std::map<uint64_t, const Added*> oldest;
  for (const Added& added : pieces_) {
    const abi::DeviceRecord& record = added.piece.record;
    const Ending& last = streams_[StreamOf(record)];
    if (last.time != 0 && IsBefore(record.correlation, last.correlation)) continue;
    const Added*& known = oldest[StreamOf(record)];
    if (known == nullptr || IsBefore(record.correlation, known->piece.record.correlation))
      known = &added;
  }
  Found found{{}, pieces_.size() - oldest.size()};
  for (const auto& [stream, added] : oldest) {
    abi::DeviceRecord& record = found.running.emplace_back(added->piece).record;
    record.start = std::min(StartOf(*added), now);
    record.end = now;
  }
  pieces_ = {};
  return found;
}

}  // namespace tracerd::agent::cupti
