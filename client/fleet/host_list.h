// From what a user names to the addresses of daemons.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"

namespace tracerd::fleet {

// Stands for the daemon behind this host's Unix socket.
inline constexpr const char* kLocalHost = "local";

// Slurm's syntax, such as "login,gpu[01-04,7]". Each may end in ":PORT"; IPv6 goes in brackets.
absl::StatusOr<std::vector<std::string>> ExpandHostList(const std::string& list);

// Adds the default port, unless it has one.
std::string WithPort(const std::string& host);
std::string WithoutPort(const std::string& host);

// Every address of a name, with its port.
absl::StatusOr<std::vector<std::string>> ResolveService(const std::string& service);

}  // namespace tracerd::fleet
