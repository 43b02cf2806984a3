#pragma once

#include <string>
#include <vector>

namespace tracerd::output {

struct MissingHost {
  std::string name;
  std::string error;
};
using MissingHosts = std::vector<MissingHost>;

}  // namespace tracerd::output
