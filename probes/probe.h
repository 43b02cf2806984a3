// What the daemon watches from outside a process. A probe needs no agent in it.
//
// Each process has one probe of each kind, which all of its recordings share. Probes run on the
// event loop, so one whose reads can block leaves them to a thread of its own.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "probes/sampling.h"
#include "trace/model/trace_builder.h"

namespace tracerd::probes {

// The process that is watched.
class Subject {
 public:
  virtual SampleTarget sample_target() const = 0;
  virtual bool HasExited() const = 0;

 protected:
  ~Subject() = default;
};

// What one recording wants of the probes, and where that goes.
struct Request {
  model::TraceBuilder& trace;
  uint32_t process;
  SourceSet sources;
  int64_t epoch_offset;  // turns CLOCK_MONOTONIC into the trace's time
  uint32_t sample_rate_hz;
  // If set, it takes the stacks in the trace's place.
  std::function<void(const Sampling&)> on_sampling{};
  // In the trace's time; kMaxTime for "not yet".
  model::Interval window{model::kMaxTime, model::kMaxTime};
  // The UUIDs of the GPUs that the process has used, by its own indexes.
  std::map<uint32_t, std::array<uint8_t, 16>> gpus{};
  // The probes' part of model::Process::notes.
  std::map<std::string, std::string> notes{};

  bool Wants(SourceSet source) const { return (sources & source) != 0; }
  bool IsOpen() const { return window.start != model::kMaxTime && window.end == model::kMaxTime; }
  bool Holds(int64_t time) const { return window.start <= time && time <= window.end; }
};

class Probe {
 public:
  virtual ~Probe() = default;

  // Gives each request the new readings that its window holds, and starts or stops reading. A probe
  // that is a source begins and ends its coverage, which otherwise ends with the window.
  virtual void Poll(const Subject& subject, std::span<Request* const> requests) = 0;
  // Hands over the blocks that are not yet full.
  virtual void Flush(const Request& request) = 0;
  // The request is about to be destroyed.
  virtual void Forget(const Request& request) = 0;
};

std::unique_ptr<Probe> MakeStackProbe();
std::unique_ptr<Probe> MakeNvmlProbe();
std::unique_ptr<Probe> MakeGpuFaultProbe();

inline constexpr std::array kProbes = {MakeStackProbe, MakeNvmlProbe, MakeGpuFaultProbe};

}  // namespace tracerd::probes
