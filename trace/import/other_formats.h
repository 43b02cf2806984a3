// Names a file that tracectl does not read, and says how to get one that it does.
#pragma once

#include <string_view>

namespace tracerd::importer {

inline constexpr const char* kWhatIsRead =
    "tracectl reads .trd files, torch.profiler's JSON and other Chrome traces, the SQLite export "
    "of Nsight Systems, and the dumps of torch's NCCL flight recorder";

// Each gives a clause that follows "cannot read FILE: ", or null if the format is unknown.
inline constexpr size_t kBytesThatShowAFormat = 512;
const char* RefusalByContent(std::string_view first_bytes);
// For formats that have no signature.
const char* RefusalByName(std::string_view file);
// By a top-level key of its JSON. This clause follows "it is JSON, but ".
const char* RefusalByKey(std::string_view key);

}  // namespace tracerd::importer
