// Reads the numbers in Kineto's JSON.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "trace/model/args.h"

namespace tracerd::model::kineto {

// Some tools write every number as a float.
inline std::string_view WithoutPointZero(std::string_view text) {
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

template <typename Number>
std::optional<Number> ToNumber(std::string_view text) {
  text = WithoutPointZero(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Also one that is in quotes, or written as a float.
std::optional<int64_t> ParseWholeNumber(Value value);

// Exact, where a double would not be: "1712195495505582.988" is 1712195495505582988.
std::optional<int64_t> ParseMicroseconds(std::string_view number);

}  // namespace tracerd::model::kineto
