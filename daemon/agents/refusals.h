// The processes whose agents were turned away lately, so that their users can be told why.
//
// A refused agent has no connection whose end would show that it has gone. It tries again about
// once a second, and so keeps its entry fresh.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "daemon/agents/process_identity.h"

namespace tracerd::agents {

struct Refusal {
  ProcessIdentity identity;
  std::string reason;       // the cause and the next step
  int32_t visible_pid = 0;  // 0 if it is outside our pid namespace
  std::chrono::steady_clock::time_point time;

  // "process 7 is not recorded: ..."
  std::string Warning() const;
};

class Refusals {
 public:
  // It replaces an earlier one of that process.
  void Add(Refusal refusal);
  void Forget(const ProcessIdentity& process);

  // These are good until the next Add or Forget.
  std::vector<const Refusal*> OfLastMinute() const;
  std::vector<const Refusal*> OfRunningProcesses() const;

 private:
  std::list<Refusal> refusals_;  // the oldest first
};

// What to add for `refusal` to a trace that has these warnings, if anything. Past a few processes
// it is one warning for all the rest, so that agents cannot make the list grow without end.
std::optional<std::string> NewWarning(const Refusal& refusal,
                                      const std::vector<std::string>& warnings);

}  // namespace tracerd::agents
