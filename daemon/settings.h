// What the daemon can be told. Each setting is a flag, and a key of that name in the TOML file.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "proto/sources.h"
#include "trace/base/status.h"

namespace tracerd {

// Times are nanoseconds.
struct FlightSettings {
  bool is_on = false;
  SourceSet sources = 0;
  uint64_t memory_bytes = 0;  // for each process
  double overhead = 0;        // 0: no detailed steps
  int64_t hang_after = 0;     // 0: no such trigger
  int64_t slow_factor = 0;    // likewise
  int64_t slow_min = 0;
  std::string snapshot_dir;
};

struct Settings {
  std::string runtime_dir;
  std::string state_dir;
  uint64_t min_free_bytes = 0;
  std::string log_level;
  FlightSettings flight;
  // It serves one `tracectl run`, so all that attaches is one job.
  bool is_private = false;
};

struct SettingInfo {
  const char* name;
  const char* placeholder;  // null for a switch, whose text is "true" or "false"
  const char* default_text;
  const char* help;
  // `name` is for the message.
  absl::Status (*parse)(const std::string& name, const std::string& text, Settings& settings);
};

std::span<const SettingInfo> AllSettings();
Settings DefaultSettings();

// An error names the line and the key.
absl::Status ReadSettingsFile(const std::string& path, Settings& settings);

}  // namespace tracerd
