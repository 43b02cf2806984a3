// A file for a trace viewer has one space of pids, devices and correlation ids, so processes that
// share a file are moved apart. The first keeps its own numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "trace/store/trace.h"

namespace tracerd::analysis {

struct Placement {
  int64_t pid = 0;
  uint64_t device_user = 0;  // its place among the processes with CUDA events
  bool is_among_traces = false;

  // The `device_user` in an id that Correlation returned.
  static uint64_t RangeOf(uint64_t correlation) { return correlation >> 32; }
  uint64_t Correlation(uint64_t own) const { return own + (device_user << 32); }
  // For one of the process's tracks. It need not be a number.
  std::string PidOf(const model::Track& track) const;
};

// By trace, then by process.
std::vector<std::vector<Placement>> PlaceProcesses(std::span<const store::Trace> traces);

}  // namespace tracerd::analysis
