// Keeps what an imported event has and the model lacks, such as an unknown "ph", an "id" or a
// colour. They are stored as one argument, the first, and become keys again in an export.
#pragma once

#include <string>
#include <string_view>

#include "trace/model/json_members.h"

namespace tracerd::model::kineto {

inline constexpr std::string_view kExtrasStart = R"("tracerd.event": {)";

// Both are members of JSON objects.
struct ExtrasAndArgs {
  std::string_view extras;
  std::string_view args;
};

inline ExtrasAndArgs SplitExtras(std::string_view stored) {
  std::string_view args = stored;
  const auto first = stored.starts_with(kExtrasStart) ? TakeMember(args) : std::nullopt;
  if (!first) return {{}, stored};
  return {first->value.substr(1, first->value.size() - 2), args};
}

inline std::string JoinExtras(std::string_view extras, std::string_view args) {
  return std::string(kExtrasStart).append(extras).append(args.empty() ? "}" : "}, ").append(args);
}

}  // namespace tracerd::model::kineto
