// Loads the tables of query/tables.h into SQLite. The database is a scratch file, not memory.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "trace/query/tables.h"

namespace tracerd::query {

class QueryResult {
 public:
  virtual ~QueryResult() = default;
  virtual void Begin(const std::vector<std::string>& columns) = 0;
  // A blob comes as text.
  virtual void AddRow(std::span<const Cell> cells) = 0;
};

// InvalidArgument unless `sql` is one statement that only reads. It needs no trace.
absl::Status CheckQuery(const std::string& sql);
absl::Status RunQuery(std::span<store::Trace> traces, const std::string& sql, QueryResult& result,
                      const Progress& progress = {});

// Writes an SQLite file with every table.
absl::Status WriteDatabase(std::span<store::Trace> traces, const ByteSink& sink,
                           const Progress& progress);

}  // namespace tracerd::query
