#pragma once

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "daemon/decode/dictionary_copy.h"
#include "daemon/decode/host_clock.h"
#include "daemon/decode/shared_trace.h"

namespace tracerd::decode {

using Record = std::span<const abi::Word>;

inline std::string_view AsBytes(Record words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

// What the decoders of one process in one capture share.
struct DecodeContext {
  SharedTrace trace;
  uint32_t process;
  SourceSet sources;
  bool has_named_steps;
  IdTranslator ids;
  StampConverter clock;
  // The window, in the agent's stamps, since the agent opens and closes it on a step's own stamp.
  uint64_t opened = UINT64_MAX;
  uint64_t closed = UINT64_MAX;
  // The flight recorder keeps only the ops of its own detailed steps.
  uint64_t ops_from = 0;
  uint64_t ops_to = UINT64_MAX;
  absl::flat_hash_set<int64_t> undescribed_handles{};
  bool has_cut_open_spans = false;  // as there were too many to keep track of
  bool has_left_out_args = false;
  bool has_cut_attributes = false;
  bool has_ops = false;
  uint64_t unknown_records = 0;

  bool Wants(SourceSet source) const { return (sources & source) != 0; }
  bool InWindow(uint64_t stamp) const { return opened <= stamp && stamp <= closed; }
  bool KeepsOpsAt(uint64_t stamp) const { return ops_from <= stamp && stamp <= ops_to; }
  bool has_opened() const { return opened != UINT64_MAX; }
  bool has_closed() const { return closed != UINT64_MAX; }

  // For a window's stamp, which is UINT64_MAX until it is known.
  int64_t TimeOrNever(uint64_t stamp) {
    return stamp != UINT64_MAX ? clock.ToTime(stamp) : model::kMaxTime;
  }

  void AddLoss(const char* cause, const std::string& tid, uint64_t events) const {
    if (events == 0) return;
    // The list is stored whole at each change, so later threads share one entry for each cause.
    constexpr size_t kMaxLosses = 2048;
    // Only a garbled counter is larger, and it must not wrap the trace's total.
    constexpr uint64_t kMaxEvents = uint64_t{1} << 44;
    std::vector<model::Loss>& losses = trace.EditProcess(process).losses;
    const auto find = [&](std::string_view thread) {
      return std::ranges::find_if(losses, [&](const model::Loss& loss) {
        return loss.tid == thread && loss.cause == cause;
      });
    };
    const bool is_full = losses.size() >= kMaxLosses;
    auto loss = find(tid);
    if (loss == losses.end() && is_full) loss = find("");
    if (loss == losses.end()) loss = losses.insert(loss, {cause, is_full ? "" : tid, 0});
    loss->events += std::min(events, kMaxEvents - loss->events);
  }
};

}  // namespace tracerd::decode
