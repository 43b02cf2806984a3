// Finds the processes that a private daemon samples although they have no agent.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "daemon/agents/traced_process.h"
#include "daemon/runtime/settings.h"
#include "probes/family.h"

namespace tracerd::agents {

class AgentlessProcesses {
 public:
  using Callback = std::function<void(TracedProcess&)>;

  // After `on_gone`, the process is destroyed.
  AgentlessProcesses(const runtime::WatchSettings& watched, Callback on_found, Callback on_gone)
      : family_(watched.pids),
        needs_python_(!watched.takes_native),
        on_found_(std::move(on_found)),
        on_gone_(std::move(on_gone)) {}

  void Scan(const std::set<int32_t>& with_agents);
  // Its agent has said hello.
  void Drop(int32_t pid);

 private:
  void Adopt(int32_t pid);

  probes::Family family_;
  bool needs_python_;
  Callback on_found_;
  Callback on_gone_;
  bool is_first_scan_ = true;
  std::map<int32_t, std::unique_ptr<TracedProcess>> adopted_;
  // Of the others: what each ran at the last scan, and whether that has been looked at.
  std::map<int32_t, std::pair<std::string, bool>> programs_;
};

}  // namespace tracerd::agents
