#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <string>

#include "base/text.h"

namespace tracerd {

// In a pod, the kernel's name is the pod's and not the node's.
inline std::string HostName() {
  if (const char* given = std::getenv("TRACERD_HOST_NAME"); given != nullptr && *given != '\0')
    return ToValidUtf8(given);
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return ToValidUtf8(name.data());
}

}  // namespace tracerd
