// What --json prints. Scripts rely on it: keys may be added, and are never renamed.
#pragma once

#include <string>
#include <vector>

#include "proto/tracerd.pb.h"
#include "trace/analysis/summary.h"

namespace tracerd {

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

void PrintJson(const std::vector<v1::ProcessStacks>& processes,
               const std::vector<StackGroup>& groups);
// On one line, since more may follow.
void PrintJson(const v1::Activity& activity);
void PrintJson(const v1::ListProcessesResponse& response);
void PrintJson(const v1::Capture& capture);
void PrintJson(const std::vector<v1::Capture>& captures);
void PrintJson(const v1::GetStatusResponse& status, const std::string& runtime_dir);
void PrintJson(const std::vector<Trace>& traces);
void PrintJson(const Summary& summary);
void PrintJson(const std::vector<Check>& checks);

}  // namespace tracerd
