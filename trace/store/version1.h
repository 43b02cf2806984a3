// Writes a trace in version 1 of the format, for readers that know no other.
#pragma once

#include "base/file.h"
#include "base/status.h"

namespace tracerd::store {

// Whether the file is a `.trd` file of a later version that this tracerd reads.
bool IsNewerThanVersion1(int fd);

// Holds one block at a time, and gives the same bytes on every call. A block that needs no change
// is copied, and so is whatever follows the last whole one.
absl::Status WriteAsVersion1(int fd, const ByteSink& sink);

}  // namespace tracerd::store
