#include "daemon/capture/ownership.h"

#include <absl/strings/numbers.h>

namespace tracerd::capture {

runtime::Owner OwnerOf(const v1::Capture& capture) {
  return capture.has_owner_uid() ? runtime::Owner(capture.owner_uid()) : std::nullopt;
}

runtime::Owner OwnerOf(const v1::Selector& selector) {
  uint32_t uid = 0;
  return absl::SimpleAtoi(selector.user(), &uid) ? runtime::OwnerOfProcessesOf(uid) : std::nullopt;
}

absl::Status Narrow(const runtime::Caller& caller, v1::Selector& selector) {
  runtime::Owner named = caller.user;
  if (!selector.user().empty()) {
    ASSIGN_OR_RETURN(named, runtime::FindUser(selector.user()));
  }
  if (!caller.MaySee(named)) {
    return absl::PermissionDeniedError(
        "only an operator may choose another user's processes. Leave --user out.");
  }
  if (named) selector.set_user(std::to_string(*named));
  return absl::OkStatus();
}

}  // namespace tracerd::capture
