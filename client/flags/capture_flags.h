// What the command line asks for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/tracerd.pb.h"
#include "trace/analysis/tree.h"
#include "trace/base/status.h"
#include "trace/formats/selection.h"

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
  std::string scopes;
  std::string sample_rate;
  bool outermost = false;
  std::vector<int32_t> pids;
  std::string job;
  std::string user;
  std::string cgroup;
  std::string at;
  std::string first_step;
  std::string key;
  bool wait = false;
};

struct HostFlags {
  std::vector<std::string> lists;
  std::string service;
  std::string tls_dir;
  std::string timeout;
};

struct FlightFlags {
  bool is_on = false;
  std::string hang_after;
  std::string slow_min;
  std::string snapshot_dir;
};

struct LiveFlags {
  bool native = false;
  std::string interval;
  std::string count;
};

struct TreeFlags {
  std::string tid;
  std::string match;
  std::string only;
  std::string depth;
  std::string min_time;
  std::string lines;
};

struct FilterFlags {
  std::string from;
  std::string to;
  std::string steps;
  std::string ranks;
  std::string sources;
  bool redact = false;
};

struct ViewerFlags {
  std::string ui = "https://ui.perfetto.dev";
  std::string port;
  bool no_browser = false;
};

struct Options {
  CaptureFlags capture;
  HostFlags hosts;
  FlightFlags flight;
  LiveFlags live;
  TreeFlags tree;
  FilterFlags filter;
  ViewerFlags viewer;
  std::vector<std::string> command;
  std::vector<std::string> traces;
  std::vector<std::string> ids;
  std::string id;
  std::string output;
  std::string format;
  std::string weight;
  std::string sql;
  std::string pid;
  std::string debug_info;
  std::string path_step;
  std::string fail_above;
  std::string sort = "time";
  std::string group_by = "op";
  size_t top = 20;
  bool json = false;
  bool no_align = false;
  bool all = false;
  bool fix = false;
  std::string python;
  std::string attached_to;
  std::string private_dir;
};

// A mistake on the command line, as opposed to a failure of the work: exit code 2.
absl::Status UsageError(const std::string& message);
bool IsUsageError(const absl::Status& status);

// Nothing if the flag was not given.
absl::StatusOr<std::optional<int64_t>> ParseNumber(const char* flag, const std::string& text,
                                                   int least = 0);

// In microseconds; 0 if the flag was not given.
absl::StatusOr<uint64_t> ParseTime(const char* flag, const std::string& text, double least_us);

absl::StatusOr<v1::Selector> ToSelector(const CaptureFlags& flags);
absl::StatusOr<v1::StartCaptureRequest> ToRequest(const CaptureFlags& flags);
absl::StatusOr<Selection> ToSelection(const Options& options);
absl::StatusOr<TreeFilter> ToTreeFilter(const Options& options);

}  // namespace tracerd
