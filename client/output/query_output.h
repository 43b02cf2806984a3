// Prints a query's result to stdout.
#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "trace/query/database.h"

namespace tracerd::output {

inline constexpr std::array<std::string_view, 3> kQueryFormats = {"table", "csv", "json"};

class QueryPrinter : public query::QueryResult {
 public:
  // `format` is one of kQueryFormats.
  static std::unique_ptr<QueryPrinter> Create(std::string_view format);

  virtual void Finish() = 0;
};

}  // namespace tracerd::output
