// Learns how a process that is not our child ended.
#pragma once

#include <cstdint>

#include "base/file.h"
#include "trace/model/metadata.h"

namespace tracerd::probes {

class ExitWatch {
 public:
  // `socket` is its agent's, or -1.
  ExitWatch(int socket, int32_t pid);

  // Adds what is known by now, and returns whether that is all there will be. The kernel tells the
  // status once the parent has reaped the process, from Linux 6.15. Before that only a zombie shows
  // it.
  bool Poll(model::Process& process) const;
  // False also where the kernel cannot tell.
  bool HasExited() const;

 private:
  int32_t pid_;
  UniqueFd pidfd_;
};

}  // namespace tracerd::probes
