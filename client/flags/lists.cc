#include "client/flags/lists.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "base/usage.h"

namespace tracerd::flags {
namespace {

constexpr int32_t kMaxListedRanks = 1 << 16;

}  // namespace

std::vector<std::string> SplitList(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<std::vector<int32_t>> ParseRanks(const std::string& text) {
  std::vector<int32_t> ranks;
  if (text.empty()) return ranks;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    const size_t dash = part.find('-');
    int32_t first = 0;
    int32_t last = 0;
    if (!absl::SimpleAtoi(part.substr(0, dash), &first) ||
        !absl::SimpleAtoi(dash == absl::string_view::npos ? part : part.substr(dash + 1), &last) ||
        last < first || last - first >= kMaxListedRanks - std::ssize(ranks)) {
      return UsageError(fmt::format("--ranks cannot be \"{}\". Write it like 0 or 0,4-7.", text));
    }
    for (int64_t rank = first; rank <= last; ++rank) ranks.push_back(static_cast<int32_t>(rank));
  }
  return ranks;
}

}  // namespace tracerd::flags
