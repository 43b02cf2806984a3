// The running captures: starts and stops them, offers them processes, and stores what they finish.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "daemon/agents/agent_server.h"
#include "daemon/core/catalog.h"
#include "daemon/core/reply.h"

namespace tracerd::core {

class CaptureRunner {
 public:
  // All must outlive it.
  CaptureRunner(const runtime::Settings& settings, decode::HostClock& clock,
                const agents::AgentServer& agents, Catalog& catalog)
      : settings_(settings), clock_(clock), agents_(agents), catalog_(catalog) {}

  size_t count() const { return active_.size(); }
  // Whether a client is waiting for one to start or to finish.
  bool IsAwaited() const;
  // The tokens of those whose disk is behind.
  std::vector<uint64_t> BackedUp() const;

  // A reply may have to wait for Advance.
  void Start(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
             const Reply<v1::Capture>& reply);
  void Stop(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
            const Reply<v1::StopCaptureResponse>& reply);
  // Stops them all, and refuses new ones.
  void Shutdown();

  // Call after each drain. Returns how many have finished.
  size_t Advance();
  void ForEach(const std::function<void(capture::Capture&)>& visit);
  void OnOverQuota(uint32_t uid);

 private:
  struct Active {
    std::unique_ptr<capture::Capture> capture;
    std::vector<Reply<v1::Capture>> on_started;
    std::vector<std::function<void(const v1::Capture&)>> on_finished;
  };

  absl::Status CheckProcessesFor(const v1::StartCaptureRequest& request) const;
  absl::StatusOr<std::unique_ptr<capture::Capture>> Create(v1::StartCaptureRequest request);
  Active* FindActive(const std::string& id);
  // Whether the capture is over.
  bool Advance(Active& active);

  const runtime::Settings& settings_;
  decode::HostClock& clock_;
  const agents::AgentServer& agents_;
  Catalog& catalog_;
  std::list<Active> active_;
  bool is_shutting_down_ = false;
};

}  // namespace tracerd::core
