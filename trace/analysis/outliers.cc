#include "trace/analysis/outliers.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/statistics.h"
#include "trace/model/args.h"

namespace tracerd::analysis {
namespace {

// A busy machine's scheduler makes shorter delays of its own.
constexpr int64_t kShortestExcess = 25'000'000;
constexpr int64_t kSpreadsOfAnOutlier = 12;
// Shorter runs of hexadecimal digits can be words, such as "add" or "face".
constexpr size_t kShortestHexId = 8;

// The length of the id that the text starts with, or 0.
size_t LengthOfId(std::string_view text, bool starts_word) {
  std::string_view hex = text.substr(0, text.find_first_not_of("0123456789abcdefABCDEF-"));
  hex = hex.substr(0, hex.find_last_not_of('-') + 1);
  const bool is_word = starts_word && !hex.starts_with('-') &&
                       (hex.size() == text.size() || !absl::ascii_isalnum(text[hex.size()]));
  if (is_word && hex.size() >= kShortestHexId) return hex.size();
  return std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
}

}  // namespace

std::string RequestFamily(std::string_view name) {
  constexpr size_t kLongestId = 128;
  std::string family;
  for (size_t at = 0; at < name.size();) {
    const size_t id =
        LengthOfId(name.substr(at, kLongestId), at == 0 || !absl::ascii_isalnum(name[at - 1]));
    family += id != 0 ? 'N' : name[at];
    at += std::max<size_t>(id, 1);
  }
  return family;
}

std::string RequestName(std::string_view name, std::string_view id) {
  const model::Value value = model::Value::Take(id);
  const std::optional<int64_t> number = value.integer();
  const std::string text =
      number && value.text().empty() ? std::to_string(*number) : std::string(value.text());
  return std::string(name) + (text.empty() ? "" : " ") + text;
}

Usual::Usual(std::vector<int64_t> lengths)
    : median(Median(lengths)), spread(median - Quantile(std::move(lengths), 0.25)) {}

bool Usual::IsOutlier(int64_t length) const {
  const int64_t excess = length - median;
  return excess >= std::max(median, kShortestExcess) && excess / kSpreadsOfAnOutlier >= spread;
}

}  // namespace tracerd::analysis
