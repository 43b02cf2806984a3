#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>

#include "daemon/dictionary_copy.h"
#include "daemon/host_clock.h"
#include "trace/model/trace_builder.h"

namespace tracerd {

// What the decoders of one process in one capture share.
struct DecodeContext {
  TraceBuilder& trace;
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

  bool Wants(SourceSet source) const { return (sources & source) != 0; }
  bool InWindow(uint64_t stamp) const { return opened <= stamp && stamp <= closed; }
  bool KeepsOpsAt(uint64_t stamp) const { return ops_from <= stamp && stamp <= ops_to; }
  bool has_opened() const { return opened != UINT64_MAX; }
  bool has_closed() const { return closed != UINT64_MAX; }

  void AddLoss(const char* cause, const std::string& tid, uint64_t events) const {
    if (events == 0) return;
    std::vector<Loss>& losses = trace.EditProcess(process).losses;
    for (Loss& loss : losses) {
      if (loss.cause != cause || loss.tid != tid) continue;
      loss.events += events;
      return;
    }
    losses.push_back({cause, tid, events});
  }
};

}  // namespace tracerd
