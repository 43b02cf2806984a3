// Owns the processes and the captures. It lives on the event loop's thread.
//
// daemon.cc keeps them going; daemon_captures.cc and daemon_processes.cc answer the calls of
// proto/tracerd.proto about each.
#pragma once

#include <functional>
#include <list>
#include <set>
#include <string>
#include <vector>

#include "daemon/agents/agent_server.h"
#include "daemon/capture/capture.h"
#include "daemon/capture/capture_store.h"
#include "daemon/flight/flight_recorder.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/readings.h"
#include "proto/tracerd.pb.h"

namespace tracerd::core {

class Daemon {
 public:
  template <typename Response>
  using Reply = std::function<void(absl::StatusOr<Response>)>;

  Daemon(runtime::EventLoop& loop, runtime::Listener& agent_listener, capture::CaptureStore store,
         runtime::Settings settings);

  const runtime::Settings& settings() const { return settings_; }
  void Reconfigure(runtime::Settings settings);

  // Each selector has been narrowed to what its caller may see.
  v1::ListProcessesResponse ListProcesses(const v1::Selector& selector);
  v1::GetStatusResponse GetStatus(const runtime::Caller& caller);
  v1::ListCapturesResponse ListCaptures(const runtime::Caller& caller,
                                        const v1::ListCapturesRequest& request) const;
  void StartCapture(const runtime::Caller& caller, const v1::StartCaptureRequest& request,
                    const Reply<v1::Capture>& reply);
  void StopCapture(const runtime::Caller& caller, const v1::StopCaptureRequest& request,
                   const Reply<v1::StopCaptureResponse>& reply);
  absl::StatusOr<UniqueFd> OpenTrace(const runtime::Caller& caller, const std::string& id);
  absl::Status DeleteCapture(const runtime::Caller& caller, const std::string& id);

  void TakeSnapshot(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
                    const Reply<v1::Capture>& reply);
  absl::StatusOr<v1::Activity> GetActivity(const v1::WatchActivityRequest& request);
  using StackTargets = std::vector<std::pair<v1::Process, probes::SampleTarget>>;
  absl::StatusOr<StackTargets> FindStackTargets(const v1::Selector& selector);

  runtime::Readings TakeReadings();
  // Saves the flight recorder of the jobs that still run.
  void SnapshotRunningJobs(const std::string& reason);

  // Finishes every capture, and then calls `done`.
  void Shutdown(std::function<void()> done);

 private:
  struct Active {
    std::unique_ptr<capture::Capture> capture;
    std::vector<Reply<v1::Capture>> on_started;
    std::vector<std::function<void(const v1::Capture&)>> on_finished;
    uint64_t stored_bytes = 0;  // of its owner, as of the last Tidy
  };

  struct SavingSnapshot {
    std::future<v1::Capture> saved;
    runtime::Owner owner;
    std::string key;
    uint64_t most_bytes = 0;
    std::vector<Reply<v1::Capture>> replies;  // none for a trigger's
  };

  void SaveJob(flight::Snapshot snapshot);
  void Save(flight::Snapshot snapshot, const Reply<v1::Capture>& reply);
  // Whether it is saved.
  bool Advance(SavingSnapshot& snapshot);
  absl::StatusOr<std::unique_ptr<capture::Capture>> CreateCapture(v1::StartCaptureRequest request);
  absl::Status CheckProcessesFor(const v1::StartCaptureRequest& request) const;
  // For a selector that matches no attached process: a refusal, if one is the cause.
  absl::Status BlameRefusalOr(const v1::Selector& selector, absl::Status otherwise) const;
  absl::StatusOr<uint64_t> CheckRoomFor(const runtime::Owner& owner, uint64_t min_free) const;
  uint64_t RunningBytesOf(const runtime::Owner& owner) const;
  void Store(const v1::Capture& capture);
  void Tidy();

  // The caller's, running and stored, newest first.
  std::vector<v1::Capture> CapturesOf(const runtime::Caller& caller) const;
  // `name` is an id or a key.
  absl::StatusOr<v1::Capture> Find(const runtime::Caller& caller, const std::string& name) const;
  absl::StatusOr<v1::Capture> FindFinished(const runtime::Caller& caller, const std::string& name);
  std::optional<v1::Capture> FindByKey(const runtime::Owner& owner, const std::string& key) const;
  absl::StatusOr<v1::Capture> FindToStop(const runtime::Caller& caller,
                                         const std::string& job) const;
  Active* FindActive(const std::string& id);

  void OnAttached(agents::TracedProcess& process);
  void OnRelabelled(agents::TracedProcess& process);
  void OnGone(agents::TracedProcess& process);
  void OnOverQuota(uint32_t uid);
  void OnRefused(const agents::Refusal& refusal);
  void WarnOfRefused(flight::Snapshot& snapshot,
                     const std::function<bool(const agents::ProcessIdentity&)>& belongs) const;
  void Tick();
  void TickSoon();
  uint64_t DrainProcesses();
  // Whether the capture is over.
  bool Advance(Active& active);

  runtime::EventLoop& loop_;
  capture::CaptureStore store_;
  runtime::Settings settings_;
  capture::Capture::Clock::time_point started_ = capture::Capture::Clock::now();
  decode::HostClock clock_;
  agents::AgentServer agents_;
  std::list<Active> active_;
  flight::FlightRecorder flight_;
  std::list<SavingSnapshot> saving_;
  std::set<std::string> never_stopped_;
  runtime::DaemonTotals totals_;
  runtime::EventLoop::Watch next_tick_;
  runtime::EventLoop::Watch tidying_;
  bool is_shutting_down_ = false;
  std::function<void()> on_shut_down_;
};

}  // namespace tracerd::core
