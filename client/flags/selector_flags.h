// The flags that choose hosts, and running processes on them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/flags/command_line.h"
#include "client/fleet/target.h"
#include "proto/tracerd.pb.h"

namespace tracerd::flags {

// As typed.
struct SelectorFlags {
  std::vector<int32_t> pids;
  std::string job;
  fleet::HostFlags hosts;
  std::string ranks;
  std::string user;
  std::string cgroup;
};

void AddHosts(Command& command, fleet::HostFlags& flags);
// --job, and the flags that name hosts.
void AddJob(Command& command, fleet::Target& target, const char* help);
void AddRanks(Command& command, std::string& ranks);
void AddSelector(Command& command, SelectorFlags& flags);

absl::StatusOr<v1::Selector> ToSelector(const SelectorFlags& flags);
fleet::Target ToTarget(const SelectorFlags& flags);

}  // namespace tracerd::flags
