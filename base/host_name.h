#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <string>

#include "base/text.h"

namespace tracerd {

inline std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return ToValidUtf8(name.data());
}

}  // namespace tracerd
