// The flags that say what a capture records, and when.
#pragma once

#include <string>

#include "client/flags/command_line.h"
#include "proto/tracerd.pb.h"

namespace tracerd::flags {

// As typed.
struct CaptureFlags {
  std::string record;
  std::string sample_rate;
  std::string scopes;
  bool outermost = false;
  bool no_views = false;
  std::string delay;
  std::string skip_steps;
  std::string duration;
  std::string steps;
  std::string step_on;
  std::string max_size;
};

void AddCaptureFlags(Command& command, CaptureFlags& flags);
void AddKey(Command& command, std::string& key);

// The request has no selector yet.
absl::StatusOr<v1::StartCaptureRequest> ToRequest(const CaptureFlags& flags);

}  // namespace tracerd::flags
