// The tables of what was measured beside the events, and of when each source was recording.
#pragma once

#include "trace/query/tables.h"

namespace tracerd::query {

TableDefinition CountersTable();
TableDefinition CoverageTable();

}  // namespace tracerd::query
