// Errors are values. A message is a sentence for the user: what failed, why, and what to do next.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define TRACERD_PASTE_EXPANDED(a, b) a##b
#define TRACERD_PASTE(a, b) TRACERD_PASTE_EXPANDED(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration
#define ASSIGN_OR_RETURN(target, expression)                                                    \
  auto TRACERD_PASTE(result_, __LINE__) = (expression);                                         \
  if (!TRACERD_PASTE(result_, __LINE__).ok()) return TRACERD_PASTE(result_, __LINE__).status(); \
  target = *std::move(TRACERD_PASTE(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace tracerd {

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

// "<what>: <the cause>. <advice>"
inline absl::Status SystemError(int error, const std::string& what, const std::string& advice) {
  const auto code = error == ENOSPC || error == EDQUOT ? absl::StatusCode::kResourceExhausted
                                                       : absl::StatusCode::kFailedPrecondition;
  return {code, what + ": " + std::strerror(error) + ". " + advice};
}

}  // namespace tracerd
