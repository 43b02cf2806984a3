// What the command line asks for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/tracerd.pb.h"
#include "trace/base/status.h"

namespace tracerd {

// As typed.
struct CaptureFlags {
  std::string record;
  std::string delay;
  std::string duration;
  std::string skip_steps;
  std::string steps;
  std::string step_on;
  std::string ranks;
  std::string max_size;
  std::vector<int32_t> pids;
  std::string job;
};

struct Options {
  CaptureFlags capture;
  std::vector<std::string> command;
  std::vector<std::string> traces;
  std::vector<std::string> ids;
  std::string id;
  std::string output;
  std::string format;
  std::string group_by = "op";
  size_t top = 20;
  bool json = false;
  bool fix = false;
  std::string python;
  std::string attached_to;
  std::string private_dir;
};

// A mistake on the command line, as opposed to a failure of the work: exit code 2.
absl::Status UsageError(const std::string& message);
bool IsUsageError(const absl::Status& status);

absl::StatusOr<v1::StartCaptureRequest> ToRequest(const CaptureFlags& flags);

}  // namespace tracerd
