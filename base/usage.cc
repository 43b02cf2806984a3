#include "base/usage.h"

#include <absl/strings/cord.h>

#include "base/amounts.h"

namespace tracerd {
namespace {

constexpr const char* kUsageMark = "tracerd/usage";

}  // namespace

absl::Status UsageError(const std::string& message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kUsageMark, {});
  return status;
}

bool IsUsageError(const absl::Status& status) { return status.GetPayload(kUsageMark).has_value(); }

absl::StatusOr<uint64_t> AsUsage(const absl::StatusOr<uint64_t>& amount) {
  if (amount.ok()) return amount;
  return UsageError(MessageOf(amount.status()));
}

absl::StatusOr<std::optional<int64_t>> ParseNumber(const char* flag, const std::string& text,
                                                   int least) {
  if (text.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const uint64_t number, AsUsage(ParseCount(flag, text, least)));
  return static_cast<int64_t>(number);
}

absl::StatusOr<uint64_t> ParseTime(const char* flag, const std::string& text, double least_us) {
  return AsUsage(ParseMicroseconds(flag, text, least_us));
}

}  // namespace tracerd
