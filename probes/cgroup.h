// The limits that a process's control groups put on it, in version 1 or 2.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace tracerd::probes {

struct CpuQuota {
  double cores = 0;
  // Of the group that has the quota, since it was made.
  uint64_t periods = 0;
  uint64_t throttled_periods = 0;
};

class Cgroups {
 public:
  // The texts of our own /proc/self/mountinfo, and of the process's /proc/PID/cgroup.
  Cgroups(std::string_view mounts, std::string_view memberships);

  // The tightest, which may be an ancestor's.
  std::optional<CpuQuota> ReadCpuQuota() const;
  std::optional<uint64_t> ReadMemoryLimit() const;

 private:
  // The process's own folder, and those above it that we can see.
  struct Hierarchy {
    std::vector<std::filesystem::path> folders;
    bool is_unified = false;
  };

  static Hierarchy Find(std::string_view controller, std::string_view mounts,
                        std::string_view memberships);

  Hierarchy cpu_;
  Hierarchy memory_;
};

}  // namespace tracerd::probes
