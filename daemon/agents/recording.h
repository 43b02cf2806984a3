// One process's part in one capture: its window, its losses and its notes.
#pragma once

#include <functional>
#include <span>

#include "daemon/agents/traced_process.h"
#include "daemon/decode/record_decoder.h"
#include "probes/sample_writer.h"

namespace tracerd::agents {

class Recording {
 public:
  // Adds itself to `process`, and `process` to `trace`. Both must outlive it.
  Recording(TracedProcess& process, const abi::Window& window, model::TraceBuilder& trace,
            const decode::HostClock& clock, int64_t epoch_offset, uint32_t sample_rate_hz);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  TracedProcess& process() const { return process_; }
  const std::string& capture_id() const { return context_.trace.info().id; }
  uint32_t index_in_trace() const { return context_.process; }
  const abi::Window& window() const { return window_; }
  // 0 while it wants no samples.
  uint32_t SampleRate() const;
  bool has_opened() const { return context_.has_opened(); }
  bool has_closed() const { return context_.has_closed(); }
  // Since it joined, by a rule that this capture counts.
  bool HasStepped() const;

  void OpenNow();
  void Close();
  void CopyIdentity();

  // For the flight recorder. It takes the samples itself, and keeps ops only in detail windows.
  void MakeFlightRecording(std::function<void(const probes::Sampling&)> on_sampling);
  // Ops and stacks for a few steps, in place of any earlier request.
  void RequestDetail(uint64_t skip_steps, uint64_t steps);
  void WithdrawDetail();
  // The window's `capture` is 0 once it has closed.
  const abi::Window& detail() const { return detail_; }
  // When the last one opened and closed, in the trace's time; kMaxTime for "not yet".
  std::pair<int64_t, int64_t> DetailTimes();

  // One pass over the process's rings.
  void BeginPass();
  void AddRecords(const decode::RingOwner& owner, std::span<const abi::Word> words);
  void AddDropped(const decode::RingOwner& owner, uint64_t events);
  void AddLoss(abi::Loss cause, uint64_t events);
  void NoteCorruption() { is_corrupt_ = true; }
  void OnThreadExit(const decode::RingOwner& owner) { decoder_.OnThreadExit(owner.ring); }
  void AddSampling(const probes::Sampling& sampling);
  void EndPass();

  void Flush();
  // After the last pass.
  void Finish();

 private:
  const abi::WindowSlot* FindSlot(uint64_t capture) const;
  void FollowDetail();
  void CopyDebugHandles();
  void CopyThreadNames();
  void CopyNotes();
  void FlushSamples();

  TracedProcess& process_;
  abi::Window window_;
  decode::DecodeContext context_;
  decode::RecordDecoder decoder_;
  uint64_t steps_at_join_;
  int64_t epoch_offset_;
  uint32_t sample_rate_hz_;
  probes::SampleRuns runs_;
  probes::SampleWriter samples_;
  std::function<void(const probes::Sampling&)> on_sampling_;
  abi::Window detail_;
  // Drops after the window has closed are other captures' events.
  bool counts_drops_ = true;
  bool is_corrupt_ = false;
  size_t handle_bytes_ = 0;
};

}  // namespace tracerd::agents
