// What a recording gets from the process's agent: its window, events, losses and notes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/agents/agent_coverage.h"
#include "daemon/agents/detail_window.h"
#include "daemon/decode/record_decoder.h"
#include "probes/probe.h"

namespace tracerd::agents {

class AgentRecording {
 public:
  // Adds itself to `agent`. All that it is given by reference must outlive it.
  AgentRecording(AgentConnection& agent, const abi::Window& window, model::TraceBuilder& trace,
                 uint32_t process, const decode::HostClock& clock, int64_t epoch_offset);
  AgentRecording(const AgentRecording&) = delete;
  AgentRecording& operator=(const AgentRecording&) = delete;
  ~AgentRecording() { agent_.RemoveRecording(this); }

  bool has_opened() const { return context_.has_opened(); }
  bool has_closed() const { return context_.has_closed(); }
  // Since it joined, by a rule that this capture counts.
  bool HasStepped() const;
  // The agent has the window, and waits for a step or for CUPTI.
  bool IsWaitingToOpen() const;
  std::vector<abi::Window> WantedWindows() const;
  // From now on, it keeps only the ops of the steps that the result asks for.
  DetailWindow& AddDetailWindow() { return detail_.emplace(agent_, context_); }
  void Close();
  // Tells the probes the window's times, and which GPUs the process has used.
  void Describe(probes::Request& request);

  // One pass over the process's rings.
  void BeginPass();
  void AddRecords(const decode::RingOwner& owner, std::span<const abi::Word> words);
  void AddDropped(const decode::RingOwner& owner, uint64_t events);
  void AddLoss(abi::Loss cause, uint64_t events);
  void NoteCorruption() { is_corrupt_ = true; }
  void OnThreadExit(const decode::RingOwner& owner) { decoder_.OnThreadExit(owner); }
  void EndPass();

  void Flush();
  // After the last pass.
  void Finish();
  std::map<std::string, std::string> Notes() const;

 private:
  // One for `gpu` and `kernels` together.
  std::string NoteOnDevice() const;
  void CopyDescriptions();
  void CopyDebugHandles();
  void CopyThreadNames();
  void CopyDeclarations();

  AgentConnection& agent_;
  const abi::Window& window_;
  decode::DecodeContext context_;
  decode::RecordDecoder decoder_;
  AgentCoverage coverage_;
  std::optional<DetailWindow> detail_;
  uint64_t steps_at_join_;
  // Drops after the window has closed are other captures' events.
  bool counts_drops_ = true;
  bool is_corrupt_ = false;
  size_t handle_bytes_ = 0;
  size_t declarations_read_ = 0;
  size_t declared_bytes_ = 0;
  bool has_left_out_declarations_ = false;
};

}  // namespace tracerd::agents
