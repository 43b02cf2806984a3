// The agent in a traced process: its socket, its shared memory, and the recordings that read that.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/file.h"
#include "daemon/agents/mapped_region.h"
#include "daemon/decode/dictionary_copy.h"
#include "daemon/decode/host_clock.h"
#include "daemon/decode/ring_reader.h"
#include "proto/handshake.h"

namespace tracerd::agents {

class AgentRecording;

class AgentConnection {
 public:
  AgentConnection(UniqueFd socket, const abi::Hello& hello, MappedRegion region);

  const abi::Hello& untrusted_hello() const { return hello_; }
  const abi::Header& untrusted_header() const { return region_.view.header(); }
  abi::ClockKind clock() const { return clock_; }
  const decode::DictionaryCopy& dictionary() const { return dictionary_; }
  uint64_t steps() const { return untrusted_header().steps.load(std::memory_order_relaxed); }
  StepRule step_rule() const;
  // Null until the agent has applied that capture's window.
  const abi::WindowSlot* FindSlot(uint64_t capture) const;
  // The name of the agent's note on one source, or 0.
  uint32_t NoteOn(SourceSet source) const;

  void AddRecording(AgentRecording* recording);
  void RemoveRecording(AgentRecording* recording);

  // These three pass all that the rings hold to the recordings. The first returns how many words
  // that is. The second may run beside that of other agents.
  uint64_t BeginDrain(decode::HostClock& clock);
  void ReadRings();
  void EndDrain();

  void MarkScheduleStale() { is_schedule_stale_ = true; }
  // The agent then takes the records that CUPTI holds back for a kernel that does not end.
  void ReportHang() {
    ++hangs_;
    MarkScheduleStale();
  }
  // The header has the list once the schedule is applied.
  void AskForTasks() {
    ++task_lists_;
    MarkScheduleStale();
  }
  void SendScheduleIfStale();
  void OnApplied(uint32_t serial) { applied_serial_ = serial; }
  bool HasAppliedSchedule() const { return !is_schedule_stale_ && applied_serial_ == sent_serial_; }

 private:
  void DrainRing(decode::RingReader& ring);
  void ReportLosses();

  UniqueFd socket_;
  abi::Hello hello_;
  MappedRegion region_;
  abi::ClockKind clock_;
  decode::DictionaryCopy dictionary_;
  std::vector<decode::RingReader> rings_;
  std::array<uint64_t, static_cast<size_t>(abi::Loss::kCount)> losses_seen_{};
  std::vector<AgentRecording*> recordings_;
  bool is_schedule_stale_ = true;
  uint32_t hangs_ = 0;
  uint32_t task_lists_ = 0;
  uint32_t sent_serial_ = 0;
  uint32_t applied_serial_ = 0;
};

}  // namespace tracerd::agents
