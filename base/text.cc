#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tracerd {
namespace {

constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
constexpr std::string_view kEscapeLetters = "\"\\bfnrt";

// The length of the character that `text` starts with, or 0 if it is not UTF-8.
size_t CharacterLength(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(text[i]); };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xc2 || byte(0) > 0xf4) return 0;
  const size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

}  // namespace

std::string ToValidUtf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const size_t length = CharacterLength(bytes);
    text += length != 0 ? bytes.substr(0, length) : "\uFFFD";
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

void AppendJsonString(std::string& out, std::string_view text) {
  out += '"';
  const auto needs_escape = [](char c) {
    return static_cast<uint8_t>(c) < 0x20 || c == '"' || c == '\\';
  };
  while (!text.empty()) {
    const size_t plain = std::find_if(text.begin(), text.end(), needs_escape) - text.begin();
    out.append(text.data(), plain);
    if (plain == text.size()) break;
    // Perfetto's JSON reader shows these as they are spelled, so the short forms read better.
    const size_t known = kEscaped.find(text[plain]);
    out += known != std::string_view::npos
               ? std::string{'\\', kEscapeLetters[known]}
               : fmt::format("\\u{:04x}", static_cast<int>(text[plain]));
    text.remove_prefix(plain + 1);
  }
  out += '"';
}

std::string ForTerminal(std::string_view text) {
  const std::string valid = ToValidUtf8(text);
  std::string out;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<uint8_t>(valid[i]);
    if (byte == '\n' || byte == '\t') {
      out += byte == '\n' ? "\\n" : "\\t";
    } else if (byte < 0x20 || byte == 0x7f) {
      out += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && static_cast<uint8_t>(valid[i + 1]) < 0xa0) {  // U+0080 to U+009F
      out += fmt::format("\\x{:02x}", static_cast<uint8_t>(valid[++i]));
    } else {
      out += valid[i];
    }
  }
  return out;
}

std::string FormatCount(uint64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string FormatDuration(int64_t nanoseconds) {
  const auto value = static_cast<double>(nanoseconds);
  if (value >= 1e9) return fmt::format("{:.2f} s", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.1f} ms", value / 1e6);
  return fmt::format("{:.1f} us", value / 1e3);
}

std::string FormatRanges(std::string_view noun, std::vector<int64_t> numbers) {
  constexpr int kMostRanges = 8;
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::string text = fmt::format("{}{}", noun, numbers.size() == 1 ? "" : "s");
  size_t at = 0;
  for (int ranges = 0; at < numbers.size() && ranges < kMostRanges; ++ranges, ++at) {
    text += fmt::format("{} {}", ranges == 0 ? "" : ",", numbers[at]);
    const size_t first = at;
    while (at + 1 < numbers.size() && numbers[at + 1] - 1 == numbers[at]) ++at;
    if (at != first) text += fmt::format("-{}", numbers[at]);
  }
  return at < numbers.size() ? fmt::format("{} and {} more", text, numbers.size() - at) : text;
}

std::string Plural(uint64_t count, std::string_view noun) {
  const char* ending = count == 1 ? "" : noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", FormatCount(count), noun, ending);
}

}  // namespace tracerd
