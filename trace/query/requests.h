#pragma once

#include "trace/query/tables.h"

namespace tracerd::query {

// A server's requests as `tracectl requests` sees them, with the time of each state.
TableDefinition RequestsTable();

}  // namespace tracerd::query
