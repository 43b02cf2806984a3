#include "daemon/runtime/settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/amounts.h"
#include "base/text.h"
#include "daemon/runtime/caller.h"
#include "daemon/runtime/runtime_dir.h"
#include "daemon/runtime/toml_marks.h"
#include "trace/model/source_names.h"

namespace tracerd::runtime {
namespace {

using Text = const std::string&;

constexpr size_t kMaxFileBytes = size_t{1} << 20;
// A file that gives every setting has under a hundred.
constexpr size_t kMaxMarks = 256;
// A message may quote a key or a value, which can be as long as the file.
constexpr size_t kMaxMessageBytes = 600;

template <typename Value, typename Field>
absl::Status Store(const absl::StatusOr<Value>& value, Field& field, int unit = 1) {
  if (value.ok()) field = static_cast<Field>(*value * unit);
  return value.status();
}

absl::Status StoreChoice(Text name, Text text, std::initializer_list<std::string_view> choices,
                         std::string& field) {
  field = text;
  if (std::ranges::find(choices, text) != choices.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{} cannot be \"{}\". Choose from {}.", name, text, fmt::join(choices, ", ")));
}

absl::Status StoreSwitch(Text name, Text text, bool& field) {
  field = text == "true";
  std::string ignored;
  return StoreChoice(name, text, {"true", "false"}, ignored);
}

absl::Status StorePath(Text name, Text text, std::string& field) {
  if (text.size() >= PATH_MAX)
    return absl::InvalidArgumentError(name + " is too long for a path. Choose a shorter one.");
  std::error_code ignored;
  field = text.empty() ? "" : std::filesystem::absolute(text, ignored).string();
  return absl::OkStatus();
}

template <typename Value>
absl::StatusOr<Value> Named(Text name, absl::StatusOr<Value> value) {
  if (value.ok()) return value;
  return absl::InvalidArgumentError(name + ": " + MessageOf(value.status()));
}

absl::Status StoreSources(Text name, Text text, SourceSet& field) {
  return Store(Named(name, model::ParseSources(
                               absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty()))),
               field);
}

absl::Status StoreAddress(Text name, Text text, std::string& field) {
  field = text;
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (text.empty() ||
      (colon != 0 && colon != std::string::npos && text.find('/') == std::string::npos &&
       absl::SimpleAtoi(text.substr(colon + 1), &port) && port <= UINT16_MAX))
    return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format(
      "{} cannot be \"{}\". Write it like 127.0.0.1:7461, or [::]:7461 for every address.", name,
      text));
}

// The message never quotes it, as it may hold a secret.
absl::Status StoreUrl(Text name, Text text, std::string& field) {
  field = text;
  const auto is_odd = [](char c) { return c <= ' ' || c == '\x7f'; };
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  if (text.empty() || ((text.starts_with("http://") || text.starts_with("https://")) &&
                       !parts[2].empty() && std::ranges::none_of(text, is_odd)))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      name +
      " is not such a URL. Write it like https://example.com/path, in ASCII without spaces.");
}

absl::Status StoreDestination(Text name, Text text, std::string& field) {
  if (text.find("://") == std::string::npos) return StorePath(name, text, field);
  if (!StoreUrl(name, text, field).ok() || text.find_first_of("@?#") != std::string::npos) {
    return absl::InvalidArgumentError(
        name +
        " takes a directory, or a bucket's address such as "
        "https://BUCKET.s3.us-east-1.amazonaws.com/PREFIX. Keys go in ship-credentials.");
  }
  field.erase(field.find_last_not_of('/') + 1);
  return absl::OkStatus();
}

// Names in certificates may hold spaces.
std::vector<std::string> SplitNames(Text text) {
  std::vector<std::string> names = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return names;
}

absl::Status StoreTlsUsers(Text name, Text text, Settings& settings) {
  AccessSettings& access = settings.access;
  access.tls_users.clear();
  access.tls_names_are_users = false;
  for (const std::string& entry : SplitNames(text)) {
    access.tls_names_are_users |= entry == "*";
    if (entry == "*") continue;
    const size_t equals = entry.rfind('=');
    ASSIGN_OR_RETURN(const uint32_t uid, Named(name, FindUser(entry.substr(equals + 1))));
    if (uid == 0)
      return absl::InvalidArgumentError(name + " cannot name root. Use tls-operators for that.");
    access.tls_users[entry.substr(0, equals)] = uid;
  }
  return absl::OkStatus();
}

template <uint64_t Limits::*kField>
absl::Status StoreTimeLimit(Text name, Text text, Settings& settings) {
  return Store(ParseMicroseconds(name, text, 0), settings.limits.*kField);
}

template <uint64_t Limits::*kField>
absl::Status StoreSizeLimit(Text name, Text text, Settings& settings) {
  return Store(ParseBytes(name, text, 0), settings.limits.*kField);
}

template <uint64_t Limits::*kField>
absl::Status StoreCountLimit(Text name, Text text, Settings& settings) {
  return Store(ParseCount(name, text, 0), settings.limits.*kField);
}

constexpr bool kNeedsRestart = true;

constexpr std::array kSettings = {
    SettingInfo{
        "runtime-dir", "DIR", "", "Where the sockets go",
        [](Text name, Text text, Settings& s) { return StorePath(name, text, s.runtime_dir); },
        kNeedsRestart},
    SettingInfo{
        "agent-dir", "DIR", "", "Put the agents' socket here instead, to mount it into containers",
        [](Text name, Text text, Settings& s) { return StorePath(name, text, s.agent_dir); },
        kNeedsRestart},
    SettingInfo{
        "state-dir", "DIR", "", "Where traces are kept",
        [](Text name, Text text, Settings& s) { return StorePath(name, text, s.state_dir); },
        kNeedsRestart},
    SettingInfo{
        "shared", nullptr, "", "Serve every user, each only their own work (default for root)",
        [](Text name, Text text, Settings& s) { return StoreSwitch(name, text, s.is_shared); },
        kNeedsRestart},
    SettingInfo{"operator-group", "GROUP", "", "Its members see everyone's work, as root does",
                [](Text name, Text text, Settings& s) {
                  return Store(Named(name, FindGroup(text)), s.access.operator_group);
                }},
    SettingInfo{
        "listen", "HOST:PORT", "", "Also serve gRPC on TCP, with mutual TLS",
        [](Text name, Text text, Settings& s) { return StoreAddress(name, text, s.listen); }},
    SettingInfo{"tls-dir", "DIR", "", "Holds ca.crt, tls.crt and tls.key",
                [](Text name, Text text, Settings& s) -> absl::Status {
                  ASSIGN_OR_RETURN(s.tls, Named(name, ReadTlsFiles(text)));
                  return absl::OkStatus();
                }},
    SettingInfo{"tls-operators", "LIST", "", "The common names of certificates that see everything",
                [](Text, Text text, Settings& s) {
                  const std::vector<std::string> names = SplitNames(text);
                  s.access.tls_operators = {names.begin(), names.end()};
                  return absl::OkStatus();
                }},
    SettingInfo{"tls-users", "LIST", "",
                "Those that stand for users: USER, NAME=USER, or * for all", StoreTlsUsers},
    SettingInfo{
        "metrics", "HOST:PORT", "", "Serve Prometheus metrics at /metrics, to anyone",
        [](Text name, Text text, Settings& s) { return StoreAddress(name, text, s.metrics); },
        kNeedsRestart},
    SettingInfo{"max-duration", "TIME", "1h", "End a capture that has recorded for this long",
                StoreTimeLimit<&Limits::max_duration>},
    SettingInfo{"max-wait", "TIME", "1d", "End one that has waited this long to begin",
                StoreTimeLimit<&Limits::max_wait>},
    SettingInfo{"stall-limit", "TIME", "1m", "Drop a client that reads nothing for this long",
                StoreTimeLimit<&Limits::stall_limit>},
    SettingInfo{"keep-for", "TIME", "", "Delete traces that are older",
                StoreTimeLimit<&Limits::keep_for>},
    SettingInfo{"keep-size", "SIZE", "", "Delete old traces while all together are larger",
                StoreSizeLimit<&Limits::keep_bytes>},
    SettingInfo{"user-processes", "N", "512", "How many processes of one user may attach",
                StoreCountLimit<&Limits::user_processes>},
    SettingInfo{"user-captures", "N", "8", "How many captures one user may run",
                StoreCountLimit<&Limits::user_captures>},
    SettingInfo{"user-disk", "SIZE", "", "How much one user may store",
                StoreSizeLimit<&Limits::user_bytes>},
    SettingInfo{"min-free", "SIZE", "256MiB", "End captures when less disk than this is free",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text, 0), s.min_free_bytes);
                }},
    SettingInfo{
        "log-level", "LEVEL", "info", "debug, info, warning or error",
        [](Text name, Text text, Settings& s) {
          return StoreChoice(name, text, {"debug", "info", "warning", "error"}, s.log_level);
        }},
    SettingInfo{"no-gpu-activity", nullptr, "false",
                "Leave NVML's GPM counters alone, as DCGM may need them",
                [](Text name, Text text, Settings& s) {
                  return StoreSwitch(name, text, s.skips_gpu_activity);
                },
                kNeedsRestart},
    SettingInfo{
        "flight-recorder", nullptr, "false",
        "Keep each process's recent past, and save it when something goes wrong",
        [](Text name, Text text, Settings& s) { return StoreSwitch(name, text, s.flight.is_on); },
        kNeedsRestart},
    SettingInfo{"flight-record", "LIST", "samples", "What it records all the time, as in --record",
                [](Text name, Text text, Settings& s) {
                  return StoreSources(name, text, s.flight.sources);
                },
                kNeedsRestart},
    SettingInfo{"flight-memory", "SIZE", "8MiB", "How much it keeps of each process",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text, 65536), s.flight.memory_bytes);
                },
                kNeedsRestart},
    SettingInfo{"flight-overhead", "SHARE", "1%", "What it may cost a job; 0 for no detailed steps",
                [](Text name, Text text, Settings& s) {
                  return Store(ParsePercent(name, text), s.flight.overhead);
                }},
    SettingInfo{"hang-after", "TIME", "5m",
                "Save a job that makes no progress for this long; 0 for never",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseMicroseconds(name, text, 0), s.flight.hang_after, 1000);
                }},
    SettingInfo{"slow-factor", "N", "5",
                "Save a step that takes this many times the usual; 0 for never",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseCount(name, text, 0), s.flight.slow_factor);
                }},
    SettingInfo{"slow-min", "TIME", "100ms", "But no step that is shorter than this",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseMicroseconds(name, text, 0), s.flight.slow_min, 1000);
                }},
    SettingInfo{"snapshot-dir", "DIR", "", "Put a copy of each such snapshot here",
                [](Text name, Text text, Settings& s) {
                  return StorePath(name, text, s.flight.snapshot_dir);
                }},
    SettingInfo{"history-for", "TIME", "30d", "Keep the jobs' history for this long; 0 for ever",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseMicroseconds(name, text, 0), s.history.keep_for);
                },
                kNeedsRestart},
    SettingInfo{"history-size", "SIZE", "1GiB", "Forget its oldest days while it is larger",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text, 0), s.history.most_bytes);
                },
                kNeedsRestart},
    SettingInfo{"ship-to", "DIR|URL", "",
                "Copy the history and incidents' traces to this directory or S3 bucket",
                [](Text name, Text text, Settings& s) {
                  return StoreDestination(name, text, s.ship.destination);
                },
                kNeedsRestart},
    SettingInfo{"ship-every", "TIME", "1h", "How often the day's files are brought up to date",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseMicroseconds(name, text, 1e5), s.ship.period_us);
                },
                kNeedsRestart},
    SettingInfo{"ship-spool", "SIZE", "1GiB", "How much may wait for a store that is down",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text), s.ship.spool_bytes);
                },
                kNeedsRestart},
    SettingInfo{"ship-region", "NAME", "us-east-1", "The bucket's region",
                [](Text, Text text, Settings& s) {
                  s.ship.region = text;
                  return absl::OkStatus();
                },
                kNeedsRestart},
    SettingInfo{"ship-credentials", "FILE", "",
                "An AWS credentials file, in place of AWS_ACCESS_KEY_ID and its like",
                [](Text name, Text text, Settings& s) {
                  return StorePath(name, text, s.ship.credentials_file);
                },
                kNeedsRestart},
    SettingInfo{
        "webhook", "URL", "", "Post each incident here, as JSON",
        [](Text name, Text text, Settings& s) { return StoreUrl(name, text, s.ship.webhook); },
        kNeedsRestart},
    SettingInfo{
        "ca-file", "FILE", "", "The authorities to trust for those two, if not the system's",
        [](Text name, Text text, Settings& s) { return StorePath(name, text, s.ship.ca_file); },
        kNeedsRestart},
};

// As it would be typed after the flag. Empty for what no setting takes.
std::string TextOf(const toml::node& value) {
  const auto scalar = [](const toml::node& node) -> std::string {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* flag = node.as_boolean()) return fmt::to_string(flag->get());
    if (const auto* whole = node.as_integer()) return fmt::to_string(whole->get());
    return node.is_floating_point() ? fmt::to_string(node.as_floating_point()->get()) : "";
  };
  if (!value.is_array()) return scalar(value);
  std::vector<std::string> items;
  for (const toml::node& item : *value.as_array()) items.push_back(scalar(item));
  return fmt::to_string(fmt::join(items, ","));
}

absl::Status Set(const SettingInfo& setting, Text spelling, Text text, Settings& settings) {
  settings.texts[setting.name] = text;
  return setting.parse(spelling, text, settings);
}

absl::Status ApplyKey(const std::string& key, const toml::node& value, const std::string& place,
                      Settings& settings) {
  const std::string name = absl::StrReplaceAll(key, {{"_", "-"}});
  const auto* setting = std::ranges::find(kSettings, name, &SettingInfo::name);
  if (setting == kSettings.end()) {
    return absl::InvalidArgumentError(fmt::format(
        "there is no setting \"{}\". `tracerd --help` lists them, and the file has no tables.",
        key));
  }
  const std::string text = TextOf(value);
  if (text.empty() && !value.is_array())
    return absl::InvalidArgumentError(key + " needs a value. Give one, or remove the line.");
  settings.places[name] = place;
  return text.empty() ? absl::OkStatus() : Set(*setting, key, text, settings);
}

Settings DefaultSettings(bool is_private) {
  std::map<std::string, std::string> ours = {
      {"runtime-dir", DefaultRuntimeDir()},
      {"state-dir", DefaultStateDir()},
      {"shared", geteuid() == 0 && !is_private ? "true" : "false"}};
  // A private daemon ends with its job, and so do its captures.
  if (is_private) ours["max-duration"] = ours["max-wait"] = ours["stall-limit"] = "0";
  Settings settings;
  settings.is_private = is_private;
  for (const SettingInfo& setting : kSettings) {
    const std::string text = ours.try_emplace(setting.name, setting.default_text).first->second;
    settings.texts[setting.name] = text;
    if (!text.empty()) setting.parse(setting.name, text, settings).IgnoreError();
  }
  return settings;
}

// The end stays, as it says what to do.
std::string Shortened(const std::string& message) {
  if (message.size() <= kMaxMessageBytes) return message;
  constexpr size_t kHalf = kMaxMessageBytes / 2;
  return message.substr(0, kHalf) + "..." + message.substr(message.size() - kHalf);
}

absl::Status ReadSettingsFile(const std::string& path, Settings& settings) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int error = errno;
  if (!file.valid())
    return SystemError(error, "cannot read " + path, "Check the path after --config.");
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || FileSize(file.get()) > kMaxFileBytes) {
    return absl::InvalidArgumentError(
        path + " is not a file of at most 1 MiB. Check the path after --config.");
  }
  const auto place_of = [&](const toml::source_region& region) {
    return fmt::format("{}:{}: ", path, region.begin.line);
  };
  const auto at = [&](const toml::source_region& region, const std::string& message) {
    return absl::InvalidArgumentError(ForTerminal(place_of(region) + Shortened(message)));
  };
  const std::string text = ReadAt(file.get(), 0, kMaxFileBytes);
  if (const std::optional<size_t> line = FindLineOfExcessMark(text, kMaxMarks)) {
    return absl::InvalidArgumentError(ForTerminal(
        fmt::format("{}:{}: there are more than {} keys, parts of keys, lists and tables. Write "
                    "each setting once, such as hang-after = \"10m\".",
                    path, *line, kMaxMarks)));
  }
  try {
    const toml::table table = toml::parse(text);
    for (const auto& [key, value] : table) {
      const absl::Status status =
          ApplyKey(std::string(key.str()), value, place_of(key.source()), settings);
      if (!status.ok()) return at(key.source(), MessageOf(status));
    }
  } catch (const toml::parse_error& malformed) {
    return at(malformed.source(),
              fmt::format("{}. Write TOML in UTF-8, such as hang-after = \"10m\".",
                          malformed.description()));
  }
  return absl::OkStatus();
}

absl::Status CheckTogether(Settings& settings) {
  for (const char* name : {"ship-to", "webhook"}) {
    if (settings.flight.is_on || settings.texts[name].empty()) continue;
    return absl::InvalidArgumentError(fmt::format(
        "{}{} has nothing to send without the flight recorder. Turn flight-recorder on too.",
        settings.places[name], name));
  }
  if (settings.listen.empty()) return absl::OkStatus();
  const std::string& place = settings.places["listen"];
  if (settings.tls.key.empty()) {
    return absl::InvalidArgumentError(
        place +
        "listen needs tls-dir, as TCP is only served with mutual TLS. tracerd-test-ca "
        "makes certificates for a trial.");
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const SettingInfo> AllSettings() { return kSettings; }

absl::StatusOr<Settings> ReadSettings(const SettingSources& sources) {
  Settings settings = DefaultSettings(sources.is_private);
  settings.watched = sources.watched;
  if (!sources.file.empty()) RETURN_IF_ERROR(ReadSettingsFile(sources.file, settings));
  for (const SettingInfo& setting : kSettings) {
    const auto flag = sources.flags.find(setting.name);
    if (flag == sources.flags.end() || flag->second.empty()) continue;
    RETURN_IF_ERROR(Set(setting, "--" + flag->first, flag->second, settings));
    settings.places.erase(setting.name);
  }
  RETURN_IF_ERROR(CheckTogether(settings));
  return settings;
}

std::vector<std::string> KeepFixedSettings(const Settings& running, Settings& fresh) {
  std::vector<std::string> kept;
  for (const SettingInfo& setting : kSettings) {
    const std::string& text = running.texts.at(setting.name);
    if (!setting.needs_restart || text == fresh.texts.at(setting.name)) continue;
    Set(setting, setting.name, text, fresh).IgnoreError();
    kept.emplace_back(setting.name);
  }
  return kept;
}

}  // namespace tracerd::runtime
