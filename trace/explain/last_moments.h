// Where each process and thread was when it died, or when the trace ended. Only the last blocks of
// each thread are read.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/analysis/death.h"
#include "trace/job/job.h"
#include "trace/model/event.h"

namespace tracerd::explain {

struct LastThread {
  std::string tid;
  std::vector<model::Event> spans;  // still open, or just ended by an exception; outermost first
  // Its newest stack: a sample's, a span's or an op's.
  model::FrameId stack = 0;
  int64_t seen = 0;
  int64_t sampled_there_for = 0;
  bool was_running = false;
  model::Wait wait = model::Wait::kUnknown;  // of its last sample
};

struct LastMoments {
  store::Trace* trace = nullptr;
  uint32_t index = 0;
  int64_t end = 0;

  std::optional<int64_t> step;  // the one that had not finished
  int64_t step_began = 0;
  int64_t step_before = 0;  // how long it took, if known
  std::optional<model::Event> exception;
  bool is_child = false;  // as in LastState
  // The one that raised, or that took the steps, or the main one, comes first.
  std::vector<LastThread> threads;

  const model::Process& process() const;
  bool IsHelper() const { return is_child && !step; }
  bool HasDied() const;
  std::string Who() const;
  // Of the first thread: the user's innermost line.
  job::Place place() const;
  job::Place PlaceOf(model::FrameId stack) const;
  // Such as "step > checkpoint (1.2 s)".
  std::string DescribeSpans(const LastThread& thread) const;
  // Each thread's spans and stack.
  void AddEvidence(std::vector<std::string>& lines) const;
};

// For traces that no hang trigger vouches for.
inline constexpr int64_t kShortestHang = 5'000'000'000;

// False if nothing died and every rank was taking steps to the end. It reads no events.
bool MayHaveFailed(const job::Job& job);
std::vector<LastMoments> FindLastMoments(const job::Job& job);

}  // namespace tracerd::explain
