#include "base/amounts.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>
#include <map>

namespace tracerd {
namespace {

constexpr double kLargestAmount = 1e15;

using Units = std::map<std::string, double>;

absl::StatusOr<uint64_t> ParseAmount(const std::string& name, const std::string& text,
                                     const Units& units, const char* examples, double least) {
  if (text.empty()) return 0;
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit =
      units.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits))));
  double number = 0;
  if (unit != units.end() && absl::SimpleAtod(text.substr(0, digits), &number)) {
    const double amount = number * unit->second;
    const bool is_fraction_of_count = unit->second == 1 && amount != std::floor(amount);
    if (amount >= least && amount < kLargestAmount && !is_fraction_of_count)
      return std::llround(amount);
  }
  return absl::InvalidArgumentError(
      fmt::format("{} cannot be \"{}\". Write it like {}.", name, text, examples));
}

}  // namespace

absl::StatusOr<uint64_t> ParseMicroseconds(const std::string& name, const std::string& text,
                                           double least) {
  static const Units kUnits = {{"", 1e6},  {"us", 1},    {"ms", 1e3},  {"s", 1e6},
                               {"m", 6e7}, {"min", 6e7}, {"h", 3.6e9}, {"d", 8.64e10}};
  return ParseAmount(name, text, kUnits, "500ms, 10s, 5m or 1h", least);
}

absl::StatusOr<uint64_t> ParseBytes(const std::string& name, const std::string& text,
                                    double least) {
  static const Units kUnits = {{"", 1},       {"b", 1},        {"k", 0x1p10},   {"m", 0x1p20},
                               {"g", 0x1p30}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30},
                               {"t", 0x1p40}, {"tib", 0x1p40}, {"kb", 1e3},     {"mb", 1e6},
                               {"gb", 1e9},   {"tb", 1e12}};
  return ParseAmount(name, text, kUnits, "200MB or 2GiB", least);
}

absl::StatusOr<uint64_t> ParseCount(const std::string& name, const std::string& text,
                                    double least) {
  return ParseAmount(name, text, {{"", 1}}, "5 or 100", least);
}

absl::StatusOr<double> ParsePercent(const std::string& name, const std::string& text) {
  ASSIGN_OR_RETURN(const uint64_t millionths,
                   ParseAmount(name, text, {{"", 1e4}, {"%", 1e4}}, "1% or 0.5%", 0));
  return static_cast<double>(millionths) / 1e6;
}

}  // namespace tracerd
