#pragma once

#include "trace/query/tables.h"

namespace tracerd::query {

// A row for each span in which a backend starts a collective, and for each NCCL or RCCL kernel.
TableDefinition CollectivesTable();

}  // namespace tracerd::query
