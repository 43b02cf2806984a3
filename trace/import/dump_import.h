// Reads what torch's flight recorder of collectives dumps for one rank, as a pickle or as JSON.
#pragma once

#include <string>
#include <string_view>

#include "base/decompressor.h"
#include "trace/store/trace_writer.h"

namespace tracerd::importer {

inline constexpr size_t kBytesThatShowADump = 4096;
bool StartsLikeDump(std::string_view bytes);

// The number that `name` ends with is the rank, which a dump does not state.
absl::Status ImportDump(Decompressor& input, store::TraceWriter& writer, const std::string& name);

}  // namespace tracerd::importer
