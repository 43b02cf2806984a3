// Some processes and their descendants, as they come and go.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace tracerd::probes {

class Family {
 public:
  explicit Family(std::vector<int32_t> roots) : roots_(std::move(roots)) {}

  // In order of pid. One that has been listed stays a member after its parent has gone.
  std::vector<int32_t> List();

 private:
  bool IsMember(int32_t pid);

  std::vector<int32_t> roots_;
  std::map<int32_t, bool> known_;  // so that each process of the host is read only once
};

}  // namespace tracerd::probes
