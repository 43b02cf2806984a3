#include "trace/model/args.h"

#include <algorithm>

namespace tracerd::model {
namespace {

// Where the member that starts `args` ends.
size_t EndOfMember(std::string_view args) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < args.size(); ++at) {
    const char c = args[at];
    if (in_string) {
      in_string = c != '"';
      if (c == '\\') ++at;
    } else if (c == ',' && depth == 0) {
      return at;
    } else {
      in_string = c == '"';
      depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    }
  }
  return args.size();
}

}  // namespace

std::string_view FindArg(std::string_view args, std::string_view key) {
  constexpr std::string_view kAfterKey = "\": ";
  while (!args.empty()) {
    const std::string_view member = args.substr(0, EndOfMember(args));
    if (member.size() > key.size() && member.substr(1).starts_with(key) &&
        member.substr(1 + key.size()).starts_with(kAfterKey)) {
      return member.substr(1 + key.size() + kAfterKey.size());
    }
    args.remove_prefix(std::min(member.size() + 2, args.size()));
  }
  return {};
}

}  // namespace tracerd::model
