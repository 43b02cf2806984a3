// The flags that name stored traces, and cut them down.
#pragma once

#include <string>
#include <vector>

#include "client/flags/command_line.h"
#include "trace/edit/selection.h"

namespace tracerd::flags {

// As typed.
struct TraceFlags {
  std::vector<std::string> paths;
  bool no_align = false;
  std::string from;
  std::string to;
  std::string steps;
  std::string ranks;
  std::string pid;
  std::string sources;
  bool redact = false;
  std::string debug_info;
  std::string step_on;
};

// The paths, and --no-align.
void AddTraces(Command& command, TraceFlags& flags);
void AddFilters(Command& command, TraceFlags& flags);

absl::StatusOr<edit::Selection> ToSelection(const TraceFlags& flags);

}  // namespace tracerd::flags
