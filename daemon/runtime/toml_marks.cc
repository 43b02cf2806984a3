#include "daemon/runtime/toml_marks.h"

#include <algorithm>
#include <string>

namespace tracerd::runtime {
namespace {

// Just past the string that begins at `at`. A malformed one may end anywhere, as the parser stops
// there.
size_t EndOfString(std::string_view toml, size_t at) {
  const char quote = toml[at];
  const bool is_multiline = toml.substr(at).starts_with(std::string(3, quote));
  const std::string delimiter(is_multiline ? 3 : 1, quote);
  at += delimiter.size();
  while (at < toml.size() && !toml.substr(at).starts_with(delimiter))
    at += quote == '"' && toml[at] == '\\' ? 2 : 1;
  // The text of a multi-line string may itself end in quotes.
  return is_multiline ? toml.find_first_not_of(quote, at) : at + 1;
}

}  // namespace

std::optional<size_t> FindLineOfExcessMark(std::string_view toml, size_t limit) {
  size_t marks = 0;
  for (size_t at = 0; (at = toml.find_first_of("=.[{#\"'", at)) != std::string_view::npos;) {
    if (toml[at] == '#') {
      at = toml.find('\n', at);
    } else if (toml[at] == '"' || toml[at] == '\'') {
      at = EndOfString(toml, at);
    } else if (++marks > limit) {
      return 1 + std::ranges::count(toml.substr(0, at), '\n');
    } else {
      ++at;
    }
  }
  return std::nullopt;
}

}  // namespace tracerd::runtime
