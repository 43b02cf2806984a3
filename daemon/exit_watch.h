// Learns how a process that is not our child ended.
#pragma once

#include <cstdint>
#include <optional>

#include "trace/base/file.h"

namespace tracerd {

struct ExitStatus {
  std::optional<int32_t> code;
  std::optional<int32_t> signal;
};

class ExitWatch {
 public:
  ExitWatch(int socket, int32_t pid);

  // Nothing while it is too early to tell: the kernel speaks only once the parent has reaped the
  // process. Before Linux 6.15 it never does, and the status is empty.
  std::optional<ExitStatus> Poll() const;

 private:
  UniqueFd pidfd_;
};

}  // namespace tracerd
