#include "trace/model/kineto_numbers.h"

#include <cmath>

#include "trace/model/args_json.h"
#include "trace/model/event.h"

namespace tracerd::model::kineto {

std::optional<int64_t> ParseWholeNumber(Value value) {
  // A long double holds any 64-bit integer, also when written as 1.7e+18.
  const auto number = ToNumber<long double>(TextOrJson(value));
  if (!number || !(std::abs(*number) < kMaxTime)) return std::nullopt;
  return std::llround(*number);
}

std::optional<int64_t> ParseMicroseconds(std::string_view number) {
  // Half the limit, so that a start plus a duration is in range too.
  constexpr int64_t kLimit = kMaxTime / 2 / 1000;
  const bool is_negative = number.starts_with('-');
  const char* at = number.begin() + (is_negative ? 1 : 0);
  const auto is_at_digit = [&] { return at != number.end() && *at >= '0' && *at <= '9'; };
  if (!is_at_digit()) return std::nullopt;
  int64_t whole = 0;
  for (; is_at_digit() && whole < kLimit; ++at) whole = whole * 10 + (*at - '0');
  if (at != number.end() && *at == '.') ++at;
  int64_t tenths = 0;  // of a nanosecond
  for (int place = 0; place < 4; ++place) tenths = tenths * 10 + (is_at_digit() ? *at++ - '0' : 0);
  while (is_at_digit()) ++at;
  if (at == number.end() && whole < kLimit) {
    return (whole * 1000 + (tenths + 5) / 10) * (is_negative ? -1 : 1);
  }
  const std::optional<long double> with_exponent = ToNumber<long double>(number);
  if (!with_exponent || !(std::abs(*with_exponent) < kLimit)) return std::nullopt;
  return std::llround(*with_exponent * 1000);
}

}  // namespace tracerd::model::kineto
