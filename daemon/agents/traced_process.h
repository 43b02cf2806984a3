// One attached process: who it is, its shared memory, and the recordings that read from it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/file.h"
#include "daemon/agents/mapped_region.h"
#include "daemon/agents/step_meter.h"
#include "daemon/decode/dictionary_copy.h"
#include "daemon/decode/host_clock.h"
#include "daemon/decode/ring_reader.h"
#include "probes/exit_watch.h"
#include "probes/sampler.h"
#include "proto/handshake.h"
#include "trace/model/metadata.h"

namespace tracerd::agents {

class Recording;

// What a selector can match. It outlives the process.
struct ProcessIdentity {
  model::Process description;
  std::vector<int64_t> ancestors;  // the parent first
  uint64_t run = 0;                // the capture that it says it was started for
  uint32_t uid = 0;
  std::vector<std::string> cgroups;  // the unified hierarchy's first

  bool DescendsFrom(int64_t pid) const {
    return std::ranges::find(ancestors, pid) != ancestors.end();
  }
};

// `peer` is what the kernel says of the process.
ProcessIdentity Identify(const ucred& peer, const abi::Hello& hello);

struct Place {
  int32_t rank;
  std::optional<int32_t> world_size;

  bool operator==(const Place&) const = default;
};

// What a process has said of itself since its hello.
struct Announcement {
  std::optional<Place> place;
  abi::WorkerKind worker = abi::WorkerKind::kNone;

  bool operator==(const Announcement&) const = default;
};

class TracedProcess {
 public:
  // `memory` is its /proc/self/mem, if it sent that.
  TracedProcess(UniqueFd socket, const ucred& peer, const abi::Hello& hello, MappedRegion region,
                UniqueFd memory);

  int socket() const { return socket_.get(); }
  const ProcessIdentity& identity() const { return identity_; }
  const model::Process& description() const { return identity_.description; }
  const abi::Hello& untrusted_hello() const { return hello_; }
  abi::ClockKind clock() const { return clock_; }
  const abi::Header& untrusted_header() const { return region_.view.header(); }
  const decode::DictionaryCopy& dictionary() const { return dictionary_; }
  uint64_t steps() const { return untrusted_header().steps.load(std::memory_order_relaxed); }
  StepRule step_rule() const;
  StepMeter& step_meter() { return step_meter_; }
  const StepMeter& step_meter() const { return step_meter_; }
  const std::shared_ptr<probes::ExitWatch>& exit_watch() const { return exit_watch_; }
  bool DescendsFrom(int64_t pid) const { return identity_.DescendsFrom(pid); }
  // Once it has gone: adds what it said of its own exit.
  void DescribeExit(model::Process& process) const;
  probes::SampleTarget sample_target() const;
  const std::string& native_trouble() const { return native_trouble_; }

  std::optional<Place> place() const;
  const Announcement& announced() const { return announced_; }
  // Returns whether it differs from the last one.
  bool ReadAnnouncement();
  // Gives it, and its part of each trace, this place and the label that it announced. Returns
  // whether that changed anything.
  bool Relabel(std::optional<Place> place);

  const std::vector<Recording*>& recordings() const { return recordings_; }
  void AddRecording(Recording* recording);
  void RemoveRecording(Recording* recording);

  // Passes all that the rings hold to the recordings. Returns how many words that was.
  uint64_t Drain(decode::HostClock& clock);

  void MarkScheduleStale() { is_schedule_stale_ = true; }
  void SendScheduleIfStale();
  void OnApplied(uint32_t serial) { applied_serial_ = serial; }
  bool HasAppliedSchedule() const { return !is_schedule_stale_ && applied_serial_ == sent_serial_; }

 private:
  uint64_t DrainRing(decode::RingReader& ring);
  void ReportLosses();
  void PassOnSamples();

  UniqueFd socket_;
  int32_t visible_pid_;  // 0 if it is outside our pid namespace
  std::shared_ptr<probes::ExitWatch> exit_watch_;
  abi::Hello hello_;
  MappedRegion region_;
  abi::ClockKind clock_;
  ProcessIdentity identity_;
  Announcement announced_;
  std::shared_ptr<const UniqueFd> memory_;
  std::unique_ptr<probes::Sampler> sampler_;
  std::string native_trouble_;
  StepMeter step_meter_;
  decode::DictionaryCopy dictionary_;
  std::vector<decode::RingReader> rings_;
  std::array<uint64_t, static_cast<size_t>(abi::Loss::kCount)> losses_seen_{};
  std::vector<Recording*> recordings_;
  bool is_schedule_stale_ = true;
  uint32_t sent_serial_ = 0;
  uint32_t applied_serial_ = 0;
};

}  // namespace tracerd::agents
