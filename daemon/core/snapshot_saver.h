// Gets the flight recorder's snapshots into the catalog, whether a trigger or a client wants them.
#pragma once

#include <functional>
#include <future>
#include <list>
#include <string>
#include <vector>

#include "daemon/agents/agent_server.h"
#include "daemon/core/catalog.h"
#include "daemon/core/reply.h"
#include "daemon/flight/flight_recorder.h"

namespace tracerd::core {

class SnapshotSaver {
 public:
  // All must outlive it.
  SnapshotSaver(const runtime::Settings& settings, const agents::AgentServer& agents,
                flight::FlightRecorder& flight, Catalog& catalog)
      : settings_(settings), agents_(agents), flight_(flight), catalog_(catalog) {}

  bool is_idle() const { return saving_.empty(); }

  // Call after a drain. The reply may have to wait for Advance.
  void Take(const runtime::Caller& caller, const v1::TakeSnapshotRequest& request,
            const Reply<v1::Capture>& reply);
  // For those that no client is waiting for, each of one job.
  void SaveJobs(std::vector<flight::Snapshot> snapshots);
  // Stores those that have been written.
  void Advance();
  // The incidents whose snapshots have been saved, or have failed, since the last call.
  std::vector<flight::Report> TakeReports() { return std::exchange(reports_, {}); }

 private:
  struct Saving {
    std::future<v1::Capture> saved;
    runtime::Owner owner;
    std::string key;
    uint64_t most_bytes = 0;
    std::vector<Reply<v1::Capture>> replies;  // none for a trigger's
    std::optional<flight::Report> report;
  };

  void WarnOfRefused(flight::Snapshot& snapshot,
                     const std::function<bool(const agents::ProcessIdentity&)>& belongs) const;
  void Save(flight::Snapshot snapshot, const Reply<v1::Capture>& reply);
  // Whether it is saved.
  bool Advance(Saving& snapshot);

  const runtime::Settings& settings_;
  const agents::AgentServer& agents_;
  flight::FlightRecorder& flight_;
  Catalog& catalog_;
  std::list<Saving> saving_;
  std::vector<flight::Report> reports_;
};

}  // namespace tracerd::core
