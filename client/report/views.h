// The data of the report's views. Times are microseconds. `limit` bounds how many items each has.
#pragma once

#include <span>

#include "base/json_writer.h"
#include "trace/explain/explain.h"
#include "trace/export/stack_profile.h"

namespace tracerd {

void AddFlames(JsonWriter& json, const StackProfile& profile, size_t limit);
void AddTimeline(JsonWriter& json, const CriticalPath& path, size_t limit);

}  // namespace tracerd
