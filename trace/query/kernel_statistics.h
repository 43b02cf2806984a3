#pragma once

#include "trace/query/tables.h"

namespace tracerd::query {

TableDefinition KernelStatisticsTable();

}  // namespace tracerd::query
