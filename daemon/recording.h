// One process's part in one capture: its window, its losses and its notes.
#pragma once

#include <span>

#include "daemon/record_decoder.h"
#include "daemon/traced_process.h"

namespace tracerd {

class Recording {
 public:
  // Adds itself to `process`, and `process` to `trace`. Both must outlive it.
  Recording(TracedProcess& process, const abi::Window& window, TraceBuilder& trace,
            const HostClock& clock, int64_t epoch_offset);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { process_.RemoveRecording(this); }

  TracedProcess& process() const { return process_; }
  const std::string& capture_id() const { return context_.trace.info().id; }
  uint32_t index_in_trace() const { return context_.process; }
  const abi::Window& window() const { return window_; }
  bool has_opened() const { return context_.has_opened(); }
  bool has_closed() const { return context_.has_closed(); }
  // Since it joined, by a rule that this capture counts.
  bool HasStepped() const;

  void OpenNow();
  void Close();

  // One pass over the process's rings.
  void BeginPass();
  void AddRecords(const RingOwner& owner, std::span<const abi::Word> words);
  void AddDropped(const RingOwner& owner, uint64_t events);
  void AddLoss(abi::Loss cause, uint64_t events);
  void NoteCorruption() { is_corrupt_ = true; }
  void OnThreadExit(const RingOwner& owner) { decoder_.OnThreadExit(owner.ring); }
  void EndPass();

  void Flush();
  // After the last pass.
  void Finish();

 private:
  const abi::WindowSlot* FindSlot() const;
  void CopyDebugHandles();
  void CopyThreadNames();
  void CopyNotes();

  TracedProcess& process_;
  abi::Window window_;
  DecodeContext context_;
  RecordDecoder decoder_;
  uint64_t steps_at_join_;
  // Drops after the window has closed are other captures' events.
  bool counts_drops_ = true;
  bool is_corrupt_ = false;
};

}  // namespace tracerd
