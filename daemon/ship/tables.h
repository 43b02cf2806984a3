// The tables that are shipped. Each has the name of the history's table that it is drawn from.
// Columns are only ever added. docs/reference/fleets.md describes them.
#pragma once

#include <string>
#include <vector>

#include "daemon/history/connection.h"
#include "daemon/ship/parquet_writer.h"

namespace tracerd::ship {

// Empty for a table that is not shipped.
std::vector<Column> ColumnsOf(const std::string& table);

absl::Status WriteDay(history::Connection& history, const std::string& table, int64_t day,
                      const ByteSink& sink);

// Such as "digests/day=2026-03-01/node7-3f2a.parquet". `day` counts from 1970, in UTC.
std::string KeyOf(const std::string& table, int64_t day, const std::string& host,
                  const std::string& file);

}  // namespace tracerd::ship
