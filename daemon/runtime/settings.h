// What the daemon can be told. Each setting is a flag, and a key of that name in the TOML file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/status.h"
#include "base/tls_files.h"
#include "proto/sources.h"

namespace tracerd::runtime {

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

// Times are microseconds, and 0 is no limit.
struct HistorySettings {
  uint64_t keep_for = 0;
  uint64_t most_bytes = 0;
};

struct ShipSettings {
  std::string destination;  // a directory or a URL; empty for none
  uint64_t period_us = 0;
  uint64_t spool_bytes = 0;
  std::string region;
  std::string credentials_file;
  std::string ca_file;
  std::string webhook;  // it may hold a secret

  bool goes_to_s3() const { return !destination.starts_with('/'); }
};

struct AccessSettings {
  std::optional<uint32_t> operator_group;
  // By the common name of a certificate.
  std::set<std::string> tls_operators;
  std::map<std::string, uint32_t> tls_users;
  bool tls_names_are_users = false;
};

// 0 is no limit. Times are microseconds.
struct Limits {
  uint64_t max_duration = 0;
  uint64_t max_wait = 0;
  uint64_t stall_limit = 0;
  uint64_t keep_for = 0;
  uint64_t keep_bytes = 0;
  uint64_t user_processes = 0;
  uint64_t user_captures = 0;
  uint64_t user_bytes = 0;
};

// The processes that a private daemon samples, with their descendants, even if they have no agent.
struct WatchSettings {
  std::vector<int32_t> pids;
  bool takes_native = false;  // also those without Python
};

struct Settings {
  std::string runtime_dir;
  std::string agent_dir;  // empty: the runtime directory
  std::string state_dir;
  uint64_t min_free_bytes = 0;
  std::string log_level;
  bool is_shared = false;
  std::string listen;
  std::string metrics;
  TlsFiles tls;
  AccessSettings access;
  Limits limits;
  FlightSettings flight;
  HistorySettings history;
  ShipSettings ship;
  bool skips_gpu_activity = false;
  // A private daemon serves one `tracectl run`, so all that attaches is one job.
  bool is_private = false;
  WatchSettings watched;

  // By setting: its text, and where that was given, such as "a.toml:3: ".
  std::map<std::string, std::string> texts;
  std::map<std::string, std::string> places;
};

struct SettingInfo {
  const char* name;
  const char* placeholder;  // null for a switch, whose text is "true" or "false"
  const char* default_text;
  const char* help;
  // `name` is for the message.
  absl::Status (*parse)(const std::string& name, const std::string& text, Settings& settings);
  bool needs_restart = false;
};

std::span<const SettingInfo> AllSettings();

struct SettingSources {
  std::string file;                          // may be empty
  std::map<std::string, std::string> flags;  // these override it; empty ones are not given
  bool is_private = false;
  WatchSettings watched;
};

// An error names the line and the key.
absl::StatusOr<Settings> ReadSettings(const SettingSources& sources);

// Puts back in `fresh` what cannot change while the daemon runs, and returns the names of those.
std::vector<std::string> KeepFixedSettings(const Settings& running, Settings& fresh);

}  // namespace tracerd::runtime
