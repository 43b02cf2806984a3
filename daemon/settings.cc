#include "daemon/settings.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>

#include "daemon/runtime_dir.h"
#include "trace/base/amounts.h"
#include "trace/base/text.h"
#include "trace/model/source_names.h"

namespace tracerd {
namespace {

using Text = const std::string&;

constexpr size_t kMaxFileBytes = size_t{1} << 20;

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

absl::Status StorePath(Text text, std::string& field) {
  std::error_code ignored;
  field = std::filesystem::absolute(text, ignored);
  return absl::OkStatus();
}

absl::Status StoreSources(Text name, Text text, SourceSet& field) {
  const absl::StatusOr<SourceSet> sources =
      ParseSources(absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty()));
  if (!sources.ok()) return absl::InvalidArgumentError(name + ": " + MessageOf(sources.status()));
  return Store(sources, field);
}

constexpr std::array kSettings = {
    SettingInfo{"runtime-dir", "DIR", "", "Where the sockets go",
                [](Text, Text text, Settings& s) { return StorePath(text, s.runtime_dir); }},
    SettingInfo{"state-dir", "DIR", "", "Where traces are kept",
                [](Text, Text text, Settings& s) { return StorePath(text, s.state_dir); }},
    SettingInfo{"min-free", "SIZE", "256MiB", "End captures when less disk than this is free",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text, 0), s.min_free_bytes);
                }},
    SettingInfo{
        "log-level", "LEVEL", "info", "debug, info, warning or error",
        [](Text name, Text text, Settings& s) {
          return StoreChoice(name, text, {"debug", "info", "warning", "error"}, s.log_level);
        }},
    SettingInfo{
        "flight-recorder", nullptr, "false",
        "Keep each process's recent past, and save it when something goes wrong",
        [](Text name, Text text, Settings& s) { return StoreSwitch(name, text, s.flight.is_on); }},
    SettingInfo{"flight-record", "LIST", "samples", "What it records all the time, as in --record",
                [](Text name, Text text, Settings& s) {
                  return StoreSources(name, text, s.flight.sources);
                }},
    SettingInfo{"flight-memory", "SIZE", "8MiB", "How much it keeps of each process",
                [](Text name, Text text, Settings& s) {
                  return Store(ParseBytes(name, text, 65536), s.flight.memory_bytes);
                }},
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
    SettingInfo{
        "snapshot-dir", "DIR", "", "Put a copy of each such snapshot here",
        [](Text, Text text, Settings& s) { return StorePath(text, s.flight.snapshot_dir); }},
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

absl::Status ApplyKey(const std::string& key, const toml::node& value, Settings& settings) {
  const std::string name = absl::StrReplaceAll(key, {{"_", "-"}});
  const auto* setting = std::ranges::find(kSettings, name, &SettingInfo::name);
  if (setting == kSettings.end()) {
    return absl::InvalidArgumentError(fmt::format(
        "there is no setting \"{}\". `tracerd --help` lists them, and the file has no tables.",
        key));
  }
  const std::string text = TextOf(value);
  if (text.empty())
    return absl::InvalidArgumentError(key + " needs a value. Give one, or remove the line.");
  return setting->parse(key, text, settings);
}

}  // namespace

std::span<const SettingInfo> AllSettings() { return kSettings; }

Settings DefaultSettings() {
  Settings settings;
  for (const SettingInfo& setting : kSettings) {
    if (*setting.default_text != '\0')
      setting.parse(setting.name, setting.default_text, settings).IgnoreError();
  }
  StorePath(DefaultRuntimeDir(), settings.runtime_dir).IgnoreError();
  StorePath(DefaultStateDir(), settings.state_dir).IgnoreError();
  return settings;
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
  const auto at = [&](const toml::source_region& place, std::string_view message) {
    return absl::InvalidArgumentError(
        ForTerminal(fmt::format("{}:{}: {}", path, place.begin.line, message)));
  };
  try {
    const toml::table table = toml::parse(ReadAt(file.get(), 0, kMaxFileBytes));
    for (const auto& [key, value] : table) {
      const absl::Status status = ApplyKey(std::string(key.str()), value, settings);
      if (!status.ok()) return at(key.source(), MessageOf(status));
    }
  } catch (const toml::parse_error& malformed) {
    return at(malformed.source(),
              fmt::format("{}. Write TOML in UTF-8, such as hang-after = \"10m\".",
                          malformed.description()));
  }
  return absl::OkStatus();
}

}  // namespace tracerd
