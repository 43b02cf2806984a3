// The tables that SQL, the SQLite export and tracerd.load() see. docs/reference/query.md describes
// them, and scripts rely on them: columns may be added, and are never renamed.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "trace/store/trace.h"

namespace tracerd::query {

// Null, or a value whose text is borrowed.
using Cell = std::variant<std::monostate, int64_t, double, std::string_view>;

// Where one trace's rows go.
struct TableTarget {
  int64_t origin = 0;         // the time from which `start_us` counts
  int64_t first_process = 0;  // the `process` of the trace's first
  std::function<void(std::span<const Cell>)> add_row;
};

struct TableDefinition {
  std::string_view name;
  std::string columns;  // as CREATE TABLE takes them
  void (*fill)(store::Trace& trace, const TableTarget& target);
};

std::span<const TableDefinition> TableDefinitions();

}  // namespace tracerd::query
