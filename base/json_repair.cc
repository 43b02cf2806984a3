#include "base/json_repair.h"

#include <algorithm>
#include <cctype>

namespace tracerd {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kLongestKey = 256;

std::string_view AfterSpace(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool StartsWithKey(std::string_view text) {
  const size_t close = text.starts_with('"') ? text.substr(0, kLongestKey).find('"', 1) : kNone;
  return close != kNone && AfterSpace(text.substr(close + 1)).starts_with(':');
}

// Whether that can follow a whole value in an object or a list.
bool FollowsValue(std::string_view text, char opener) {
  text = AfterSpace(text);
  if (text.empty()) return false;
  const std::string_view rest = AfterSpace(text.substr(1));
  if (text.front() == ',') return opener == '[' || StartsWithKey(rest);
  return text.front() == (opener == '[' ? ']' : '}') &&
         (rest.empty() || std::string_view(",]}").find(rest.front()) != kNone);
}

bool HasOnlyEscapes(std::string_view body) {
  for (size_t at = body.find('\\'); at != kNone; at = body.find('\\', at + 2)) {
    const std::string_view rest = body.substr(at + 1);
    const bool is_code = rest.size() >= 5 && rest.front() == 'u' &&
                         std::ranges::all_of(rest.substr(1, 4), [](unsigned char digit) {
                           return std::isxdigit(digit) != 0;
                         });
    if (!is_code && (rest.empty() || std::string_view("\"\\/bfnrt").find(rest.front()) == kNone))
      return false;
  }
  return true;
}

// One backslash that begins no escape shows that the others, as in C:\data\new, begin none either.
void AppendString(std::string_view body, std::string& out) {
  const bool has_escapes = HasOnlyEscapes(body);
  out += '"';
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at] == '\\' && has_escapes) {
      out += body[at++];
    } else if (body[at] == '\\' || body[at] == '"') {
      out += '\\';
    }
    out += body[at];
  }
  out += '"';
}

// No writer of these files breaks a line inside a string.
size_t FindClosingQuote(std::string_view text, size_t open, char opener, bool is_key) {
  for (size_t at = open; (at = text.find_first_of("\"\n", at + 1)) != kNone && text[at] == '"';) {
    if (is_key || FollowsValue(text.substr(at + 1), opener)) return at;
  }
  return kNone;
}

}  // namespace

std::optional<RepairedJson> RepairStrings(std::string_view text) {
  RepairedJson repaired;
  std::string openers = "{";
  char last = ':';
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      const size_t close =
          FindClosingQuote(text, at, openers.back(), openers.back() == '{' && last != ':');
      if (close == kNone) break;
      AppendString(text.substr(at + 1, close - at - 1), repaired.text);
      at = close;
    } else {
      repaired.text += c;
      if (c == '{' || c == '[') openers += c;
      if (c == '}' || c == ']') openers.pop_back();
    }
    if (static_cast<unsigned char>(c) > ' ') last = c;
    if (openers.size() > 1) continue;
    repaired.length = at + 1;
    return repaired.text.size() != repaired.length ? std::optional(repaired) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace tracerd
