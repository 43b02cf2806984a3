#pragma once

#include "trace/query/tables.h"

namespace tracerd::query {

// The steps as `explain` sees them, with their kinds and phases.
TableDefinition StepsTable();

}  // namespace tracerd::query
