#pragma once

#include <string>
#include <vector>

namespace tracerd::fleet {

// As typed.
struct HostFlags {
  std::vector<std::string> lists;
  std::string service;
  std::string tls_dir;
  std::string timeout;
};

// Which daemons a command is for.
struct Target {
  HostFlags hosts;
  std::string job;
  // False if the command picks among the job's processes, so that a host may have none of them.
  bool is_whole_job = true;
};

}  // namespace tracerd::fleet
