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

void PrintJson(const v1::ListProcessesResponse& response);
void PrintJson(const v1::Capture& capture);
void PrintJson(const std::vector<v1::Capture>& captures);
void PrintJson(const v1::GetStatusResponse& status, const std::string& runtime_dir);
void PrintJson(const std::vector<Trace>& traces);
void PrintJson(const Summary& summary);
void PrintJson(const std::vector<Check>& checks);

}  // namespace tracerd
