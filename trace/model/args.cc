#include "trace/model/args.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "base/json_scanner.h"

namespace tracerd::model {
namespace {

template <typename Number>
std::optional<Number> NumberIn(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Whether FormatReal gives that JSON number back. Most can be told without formatting: a double
// keeps 15 digits, and has no exponent from 0.0001 up.
bool IsShortest(std::string_view literal, double number) {
  constexpr size_t kKeptDigits = 15;
  const bool has_exponent = std::ranges::any_of(literal, [](char c) { return c > '9'; });
  if (has_exponent || literal.size() > kKeptDigits + 1 || std::abs(number) < 0.001) {
    return FormatReal(number) == literal;
  }
  return !literal.ends_with('0') || literal.ends_with(".0");
}

}  // namespace

std::string FormatReal(double number) {
  std::string digits = fmt::to_string(number);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return digits;
}

std::optional<int64_t> Value::integer() const {
  if (type_ == Type::kNatural) return static_cast<int64_t>(count_);
  if (type_ == Type::kNegative) return ~static_cast<int64_t>(count_);
  std::string_view written = type_ == Type::kText ? text() : digits();
  if (written.ends_with(".0")) written.remove_suffix(2);
  if (const std::optional<int64_t> exact = NumberIn<int64_t>(written)) return exact;
  const std::optional<double> number = real();
  if (!number || *number != std::floor(*number) || std::abs(*number) >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<double> Value::real() const {
  if (type_ == Type::kNatural) return static_cast<double>(count_);
  if (type_ == Type::kNegative) return static_cast<double>(~static_cast<int64_t>(count_));
  if (const std::string_view bytes = BodyIf(Type::kReal); bytes.size() == sizeof(double)) {
    double number = 0;
    std::memcpy(&number, bytes.data(), sizeof(number));
    return number;
  }
  return NumberIn<double>(type_ == Type::kText ? text() : digits());
}

Value Value::operator[](size_t index) const {
  for (const Value& item : items()) {
    if (index-- == 0) return item;
  }
  return {};
}

[[gnu::flatten]] Value Args::operator[](Key key) const {
  // Analyses ask this of every event, and the iterator keeps each member in memory.
  for (std::string_view rest = coded(); !rest.empty();) {
    const auto own = static_cast<Key>(rest.front());
    rest.remove_prefix(1);
    if (own == Key::kNamed && !Value::Take(rest)) break;
    if (own == key) return Value::Take(rest);
    if (!Value::Take(rest)) break;
  }
  return {};
}

Value Args::Named(std::string_view name) const {
  for (const Member& member : *this) {
    if (member.key == Key::kNamed && member.name == name) return member.value;
  }
  return {};
}

Value Args::extras_value() const {
  return coded().starts_with(static_cast<char>(Key::kExtras)) ? (*begin()).value : Value();
}

Args Args::extras() const { return extras_value().members(); }

Args Args::WithoutExtras() const {
  const Value first = extras_value();
  return first ? Args(coded().substr(1 + first.coded().size())) : *this;
}

// NOLINTBEGIN(misc-no-recursion): kMaxArgsDepth bounds it
inline bool Value::IsValid(int depth) const {
  switch (type_) {
    case Type::kConstant:
      return !coded_.empty() && count_ <= 2;
    case Type::kReal:
      return count_ == sizeof(double);
    case Type::kDigits:
      return IsJsonNumber(digits());
    case Type::kList:
      for (std::string_view rest = items().coded(); !rest.empty() && depth < kMaxArgsDepth;) {
        const Value item = Take(rest);
        if (item.type() != Type::kNatural && !item.IsValid(depth + 1)) return false;
      }
      return depth < kMaxArgsDepth;
    case Type::kObject:
      return depth < kMaxArgsDepth && members().IsValid(depth + 1);
    default:
      return true;
  }
}

bool Args::IsValid(int depth) const {
  for (std::string_view rest = coded(); !rest.empty();) {
    const Value value = Member::Take(rest).value;
    if (value.type() != Type::kNatural && !value.IsValid(depth)) return false;
  }
  return true;
}
// NOLINTEND(misc-no-recursion)

ArgsBuilder& ArgsBuilder::PutNumber(std::string_view literal) {
  if (const std::optional<int64_t> whole = NumberIn<int64_t>(literal)) {
    if (literal != "-0") return Put(*whole);
  } else if (const std::optional<double> number = NumberIn<double>(literal)) {
    if (IsShortest(literal, *number)) return PutReal(*number);
  }
  return PutBody(Type::kDigits, literal);
}

ArgsBuilder& ArgsBuilder::PutReal(double number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(number)>>(number);
  return PutBody(Type::kReal, {bytes.data(), bytes.size()});
}

ArgsBuilder& ArgsBuilder::PutUnsigned(uint64_t number) {
  return number <= INT64_MAX ? PutHead(Type::kNatural, number)
                             : PutBody(Type::kDigits, std::to_string(number));
}

ArgsBuilder& ArgsBuilder::Close(Type type, size_t head) {
  const size_t length = coded_.size() - head - 1;
  coded_[head] = HeadOf(type, length);
  if (length >= Value::kLongCount)
    coded_.insert(head + 1, ArgsBuilder().PutHead(type, length).coded_, 1);
  return *this;
}

}  // namespace tracerd::model
