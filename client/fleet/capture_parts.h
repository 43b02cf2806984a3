// One capture that has a part on each of several hosts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "client/fleet/fleet.h"

namespace tracerd::fleet {

using Parts = std::vector<Answer<v1::Capture>>;

// What one capture is called on all of its hosts. Longer than an id, so as never to be one.
std::string KeyFor(const Fleet& fleet, const std::string& given);

// The parts' totals and warnings, as if they were one host's.
v1::Capture Combine(const Fleet& fleet, const Parts& parts);

// What `stop` and `snapshot` do with the capture that they end.
struct Delivery {
  std::string output;  // empty to leave it on its hosts
  bool no_align = false;
  bool json = false;
};

absl::StatusOr<std::optional<OutputFile>> CreateOutputIfWanted(const std::string& path);

// Downloads the capture if there is an output, and describes it. Returns the exit code.
absl::StatusOr<int> Deliver(Fleet& fleet, const Parts& parts, std::optional<OutputFile>& output,
                            const Delivery& delivery);

}  // namespace tracerd::fleet
