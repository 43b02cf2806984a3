// What daemons answer, as --json prints it.
#pragma once

#include <string>
#include <vector>

#include "client/output/missing_host.h"
#include "proto/tracerd.pb.h"

namespace tracerd::output {

// One line of `doctor`.
struct Check {
  std::string name;
  std::string result;  // "ok", "note" or "problem"
  std::string text;
};

struct ThreadOfProcess {
  const v1::Process* process;
  const v1::ThreadStack* thread;
};
// Threads with the same stack.
using StackGroup = std::vector<ThreadOfProcess>;

struct DaemonStatus {
  v1::GetStatusResponse status;
  std::string runtime_dir;
};

void PrintJson(const std::vector<v1::ProcessStacks>& processes,
               const std::vector<StackGroup>& groups, const MissingHosts& missing);
// On one line, since more may follow.
void PrintJson(const v1::Activity& activity, const MissingHosts& missing);
void PrintJson(const v1::ListProcessesResponse& response, const MissingHosts& missing);
void PrintJson(const v1::Capture& capture, const MissingHosts& missing);
void PrintJson(const std::vector<v1::Capture>& captures, const MissingHosts& missing);
// The first one's keys, and all of them under "hosts".
void PrintJson(const std::vector<DaemonStatus>& daemons, const MissingHosts& missing);
void PrintJson(const std::vector<Check>& checks);

}  // namespace tracerd::output
