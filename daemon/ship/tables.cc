#include "daemon/ship/tables.h"

#include <absl/strings/ascii.h>
#include <absl/time/civil_time.h>
#include <fmt/format.h>

#include "base/host_name.h"

namespace tracerd::ship {

std::vector<Column> ColumnsOf(const std::string& table) {
  using enum Column::Type;
  static const std::map<std::string, std::vector<Column>> kOwnColumns = {
      {"digests",
       {{"rank", kInteger},
        {"pid", kInteger},
        {"wall_us", kInteger},
        {"steps", kInteger},
        {"work_us", kInteger},
        {"lost_us", kInteger},
        {"wait_us", kInteger},
        {"transfer_us", kInteger}}},
      {"losses",
       {{"rank", kInteger},
        {"pid", kInteger},
        {"cause", kText},
        {"file", kText},
        {"line", kInteger},
        {"function", kText},
        {"lost_us", kInteger}}},
      {"incidents",
       {{"trigger", kText}, {"reason", kText}, {"headline", kText}, {"snapshot", kText}}},
      {"ends", {{"ending", kText}, {"command", kText}}}};
  std::vector<Column> columns = {{"time", kMicroseconds}, {"host", kText}, {"user", kText},
                                 {"uid", kInteger},       {"job", kText},  {"run", kText}};
  const auto own = kOwnColumns.find(table);
  if (own == kOwnColumns.end()) return {};
  columns.insert(columns.end(), own->second.begin(), own->second.end());
  return columns;
}

absl::Status WriteDay(history::Connection& history, const std::string& table, int64_t day,
                      const ByteSink& sink) {
  const std::vector<Column> columns = ColumnsOf(table);
  std::vector<std::string_view> names;
  names.reserve(columns.size());
  for (const Column& column : columns) names.emplace_back(column.name);
  ParquetWriter file(columns, sink);
  RETURN_IF_ERROR(history.Run(
      fmt::format("SELECT {} FROM (SELECT time_us AS time, ? AS host, name AS job, * "
                  "FROM jobs JOIN {} AS facts ON jobs.id = facts.job) WHERE time >= ? AND time < ?",
                  fmt::join(names, ", "), table),
      {HostName(), day * history::kDayUs, (day + 1) * history::kDayUs}, [&](history::Row& row) {
        for (const Column& column : columns)
          column.type == Column::kText ? file.Add(row.Text()) : file.Add(row.Integer());
      }));
  return file.Finish();
}

std::string KeyOf(const std::string& table, int64_t day, const std::string& host,
                  const std::string& file) {
  std::string name = host + "-" + file;
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '-' && c != '.'; }, '_');
  return fmt::format("{}/day={}/{}", table, absl::FormatCivilTime(absl::CivilDay(1970) + day),
                     name);
}

}  // namespace tracerd::ship
