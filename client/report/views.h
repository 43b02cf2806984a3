// The data of the report's views. Times are microseconds. `limit` bounds how many items each has.
#pragma once

#include <span>

#include "base/json_writer.h"
#include "trace/explain/explain.h"
#include "trace/export/stack_profile.h"

namespace tracerd::report {

void AddFlames(JsonWriter& json, const exporter::StackProfile& profile, size_t limit);
void AddTimeline(JsonWriter& json, const explain::CriticalPath& path, size_t limit);

}  // namespace tracerd::report
