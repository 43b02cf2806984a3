#include "base/json_scanner.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/text.h"

namespace tracerd {
namespace {

constexpr size_t kShownBytes = 40;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool EndsBare(char c) { return static_cast<uint8_t>(c) <= ' ' || c == ',' || c == '}' || c == ']'; }

// Where the JSON number that starts at `at` ends, or null.
const char* SkipNumber(const char* at, const char* end) {
  const auto accept = [&](char a, char b) { return at != end && (*at == a || *at == b) && ++at; };
  const auto digits = [&] {
    const char* first = at;
    while (at != end && IsDigit(*at)) ++at;
    return at != first;
  };
  accept('-', '-');
  if (!accept('0', '0') && !digits()) return nullptr;
  if (accept('.', '.') && !digits()) return nullptr;
  if (!accept('e', 'E')) return at;
  accept('+', '-');
  return digits() ? at : nullptr;
}

// Of the \uXXXX that `text` starts with.
std::optional<uint32_t> CodeUnit(std::string_view text) {
  uint32_t unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  const char* end = std::from_chars(text.data() + 2, text.data() + 6, unit, 16).ptr;
  return end == text.data() + 6 ? std::optional(unit) : std::nullopt;
}

void AppendUtf8(std::string& out, uint32_t code) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(more == 0 ? code : 0xff80U >> more | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

}  // namespace

bool IsJsonNumber(std::string_view text) {
  return !text.empty() && SkipNumber(text.begin(), text.end()) == text.end();
}

void JsonScanner::Fail(const char* wanted) const {
  const std::string_view rest = std::string_view(at_, end_).substr(0, kShownBytes);
  throw BadJson{fmt::format("it is not valid JSON: expected {} before {}", wanted,
                            rest.empty() ? "its end" : rest.substr(0, rest.find('\n')))};
}

bool JsonScanner::Open(char opener, char closer) {
  Expect(opener, opener == '{' ? "an object" : "a list");
  if (++depth_ > max_depth_) throw BadJson{fmt::format("it nests more than {} deep", max_depth_)};
  return Peek() != closer || Next(closer);
}

JsonScanner::Scalar JsonScanner::DecodeString(std::string& scratch) {
  scratch.clear();
  while (at_ != end_ && *at_ != '"') {
    const char* stop = std::find_if(at_, end_, [](char c) { return c == '"' || c == '\\'; });
    scratch.append(std::exchange(at_, stop), stop);
    if (at_ != end_ && *at_ == '\\') DecodeEscape(scratch);
  }
  Expect('"', "a closing quote");
  scratch = ToValidUtf8(scratch);
  return {scratch, true};
}

void JsonScanner::DecodeEscape(std::string& out) {
  if (std::optional<uint32_t> code = CodeUnit({at_, end_})) {
    at_ += 6;
    const uint32_t next = CodeUnit({at_, end_}).value_or(0);
    if (*code >> 10 == 0xd800 >> 10 && next >> 10 == 0xdc00 >> 10) {
      code = 0x10000 + ((*code & 0x3ff) << 10 | (next & 0x3ff));
      at_ += 6;
    }
    return AppendUtf8(out, *code >> 11 == 0xd800 >> 11 ? 0xfffd : *code);
  }
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const size_t known = end_ - at_ >= 2 ? kLetters.find(at_[1]) : std::string_view::npos;
  if (known == std::string_view::npos) Fail("a second backslash");
  out += kMeanings[known];
  at_ += 2;
}

JsonScanner::Scalar JsonScanner::ReadBare() {
  const char* stop = SkipNumber(at_, end_);
  if (stop != nullptr && (stop == end_ || EndsBare(*stop)))
    return {{std::exchange(at_, stop), stop}};
  stop = std::find_if(at_, end_, EndsBare);
  std::string_view token(at_, stop);
  if (token != "true" && token != "false" && token != "null") {
    // Kineto writes inf or nan as the bandwidth of an instant copy.
    double number = 0;
    const auto [parsed, error] = std::from_chars(at_, stop, number);
    if (error != std::errc() || parsed != stop || std::isfinite(number)) Fail("a value");
    token = "null";
  }
  at_ = stop;
  return {token};
}

}  // namespace tracerd
