// Hears from the job's processes that could not attach; see proto/absence.h.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace tracerd::launch {

class Absences {
 public:
  Absences();

  // For the job's environment.
  const std::string& name() const { return name_; }
  // The first few that have reported, each such as "4121 (python3, uid 1000)".
  std::vector<std::string> Take();

 private:
  std::string name_;
  UniqueFd socket_;
};

}  // namespace tracerd::launch
