// Who a process is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "proto/handshake.h"
#include "trace/model/metadata.h"

namespace tracerd::agents {

// What a selector can match. It outlives the process.
struct ProcessIdentity {
  model::Process description;
  std::vector<int64_t> ancestors;  // the parent first
  uint64_t run = 0;                // the capture that it says it was started for
  uint32_t uid = 0;
  std::vector<std::string> cgroups;   // the unified hierarchy's first
  int32_t own_pid = 0;                // as the process sees it, by its own word
  std::optional<int32_t> first_rank;  // from its environment, whatever it announces later

  bool DescendsFrom(int64_t pid) const {
    return std::ranges::find(ancestors, pid) != ancestors.end();
  }
};

// `peer` is what the kernel says of the process.
ProcessIdentity Identify(const ucred& peer, const abi::Hello& hello);
// From /proc alone, for a process without an agent.
absl::StatusOr<ProcessIdentity> Identify(int32_t pid);

}  // namespace tracerd::agents
