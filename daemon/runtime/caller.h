// Who makes a call, and what is theirs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/status.h"

namespace tracerd::runtime {

// Whose a capture is. No value: the operators'.
using Owner = std::optional<uint32_t>;

// Root's processes, and those of the daemon's own user, are the operators'.
Owner OwnerOfProcessesOf(uint32_t uid);

struct Caller {
  Owner user;        // no value for an operator
  std::string name;  // for the log

  bool is_operator() const { return !user; }
  bool MaySee(const Owner& owner) const { return is_operator() || user == owner; }
};

// A name or a number.
absl::StatusOr<uint32_t> FindUser(const std::string& text);
absl::StatusOr<uint32_t> FindGroup(const std::string& text);
// Or else the number. It may ask a name server.
std::string NameOfUser(uint32_t uid);

}  // namespace tracerd::runtime
