// A running process that `tracectl attach` is to trace, as /proc shows it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "probes/sampling.h"

namespace tracerd::attach {

struct Range {
  uint64_t start = 0;
  uint64_t end = 0;

  bool Holds(uint64_t address) const { return start <= address && address < end; }
};

struct Mapping : Range {
  std::string file;
  bool is_code = false;
  uint64_t offset = 0;
};

struct Target {
  int32_t pid = 0;
  int32_t own_pid = 0;  // in its own namespace
  uid_t uid = 0;
  gid_t gid = 0;
  std::string command;
  probes::SampleTarget sampled;
  std::vector<Mapping> mappings;
  bool has_agent = false;  // and that has started

  // Null unless it has mapped such a file. See model::Matches.
  const Mapping* Maps(std::string_view patterns) const;
  bool has_python() const { return sampled.python_runtime != 0; }
  // Such as "/proc/17/root".
  std::string ProcPath(std::string_view name) const;
  // Whether that entry of its folder in /proc, such as "root" or "ns/user", is the same as ours.
  bool Shares(const std::string& entry) const;
};

// Those processes and their descendants, if they have Python or the agent. It fails unless each of
// `pids` can be read and leads to one. `takes_native` takes any program.
absl::StatusOr<std::vector<Target>> FindTargets(std::span<const int32_t> pids, bool takes_native);

}  // namespace tracerd::attach
