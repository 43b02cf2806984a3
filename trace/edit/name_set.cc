#include "trace/edit/name_set.h"

#include <absl/strings/ascii.h>

#include <cstdint>

namespace tracerd::edit {
namespace {

// It also bounds how far a match is followed.
constexpr size_t kMaxNameBytes = 255;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || static_cast<uint8_t>(c) >= 0x80; }

}  // namespace

void NameSet::Add(std::string_view name) {
  if (name.size() <= kMaxNameBytes) names_.emplace(name);
}

size_t NameSet::LengthOfNameAt(std::string_view text) const {
  size_t longest = 0;
  for (size_t length = 1; length <= text.size(); ++length) {
    if (length < text.size() && IsWordCharacter(text[length])) continue;
    const std::string_view words = text.substr(0, length);
    const auto next = names_.lower_bound(words);
    if (next == names_.end() || !next->starts_with(words)) break;
    if (next->size() == length) longest = length;
  }
  return longest;
}

std::string NameSet::Replace(std::string_view text, std::string_view with) const {
  std::string out;
  size_t copied = 0;
  for (size_t at = 0; at < text.size() && !names_.empty(); ++at) {
    if (at < copied || (at != 0 && IsWordCharacter(text[at - 1]))) continue;
    const size_t length = LengthOfNameAt(text.substr(at));
    if (length == 0) continue;
    out.append(text.substr(copied, at - copied)).append(with);
    copied = at + length;
  }
  return out.append(text.substr(copied));
}

}  // namespace tracerd::edit
