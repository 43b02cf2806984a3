// Which hosts have the parts of a capture, noted in the user's state directory. It is only a
// convenience: --host, --service and --job find them too.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tracerd::fleet {

struct HostMemo {
  std::string service;  // the name in their certificates, if they were found by one
  std::vector<std::string> hosts;
  std::map<std::string, std::string> addresses;  // of the hosts that their names do not lead to
};

void RememberHosts(const std::string& id, const HostMemo& memo);
std::optional<HostMemo> RecallHosts(const std::string& id);
void ForgetHosts(const std::string& id);

// Ours under an XDG base directory, such as ~/.config/tracerd.
std::filesystem::path UserDirectory(const char* variable, const char* under_home);

}  // namespace tracerd::fleet
