// Owns the processes and the captures, and answers the calls of proto/tracerd.proto. It lives on
// the event loop's thread.
#pragma once

#include <functional>
#include <list>
#include <set>
#include <string>
#include <vector>

#include "daemon/agent_server.h"
#include "daemon/capture.h"
#include "daemon/capture_store.h"
#include "daemon/event_loop.h"
#include "daemon/flight/flight_recorder.h"

namespace tracerd {

class Daemon {
 public:
  template <typename Response>
  using Reply = std::function<void(absl::StatusOr<Response>)>;

  Daemon(EventLoop& loop, UniqueFd agent_listener, CaptureStore store, Settings settings);

  v1::ListProcessesResponse ListProcesses();
  v1::GetStatusResponse GetStatus();
  v1::ListCapturesResponse ListCaptures(const v1::ListCapturesRequest& request) const;
  void StartCapture(const v1::StartCaptureRequest& request, const Reply<v1::Capture>& reply);
  void StopCapture(const v1::StopCaptureRequest& request,
                   const Reply<v1::StopCaptureResponse>& reply);
  absl::StatusOr<UniqueFd> OpenTrace(const std::string& id);
  absl::Status DeleteCapture(const std::string& id);

  void TakeSnapshot(const v1::TakeSnapshotRequest& request, const Reply<v1::Capture>& reply);
  absl::StatusOr<v1::Activity> GetActivity(const v1::WatchActivityRequest& request);
  using StackTargets = std::vector<std::pair<v1::Process, SampleTarget>>;
  absl::StatusOr<StackTargets> FindStackTargets(const v1::Selector& selector);

  // Finishes every capture, and then calls `done`.
  void Shutdown(std::function<void()> done);

 private:
  struct Active {
    std::unique_ptr<Capture> capture;
    Reply<v1::Capture> start_reply;
    std::vector<std::function<void(const v1::Capture&)>> on_finished;
  };

  struct SavingSnapshot {
    std::future<v1::Capture> saved;
    Reply<v1::Capture> reply;  // empty for a trigger's
  };

  void Save(Snapshot snapshot, const Reply<v1::Capture>& reply);
  // Whether it is saved.
  bool Advance(SavingSnapshot& snapshot);
  absl::Status CheckDiskSpace() const;
  absl::StatusOr<std::unique_ptr<Capture>> CreateCapture(const v1::StartCaptureRequest& request);
  absl::Status CheckRoomFor(const v1::StartCaptureRequest& request) const;
  absl::StatusOr<std::string> IdToStop() const;
  std::vector<v1::Capture> AllCaptures() const;
  Active* FindActive(const std::string& id);
  absl::Status CheckNotRunning(const std::string& id);

  void OnAttached(TracedProcess& process);
  void OnGone(TracedProcess& process);
  void Tick();
  void TickSoon();
  uint64_t DrainProcesses();
  // Whether the capture is over.
  bool Advance(Active& active);

  EventLoop& loop_;
  CaptureStore store_;
  Settings settings_;
  Capture::Clock::time_point started_ = Capture::Clock::now();
  HostClock clock_;
  AgentServer agents_;
  std::list<Active> active_;
  FlightRecorder flight_;
  std::list<SavingSnapshot> saving_;
  std::set<std::string> never_stopped_;
  EventLoop::Watch next_tick_;
  bool is_shutting_down_ = false;
  std::function<void()> on_shut_down_;
};

}  // namespace tracerd
