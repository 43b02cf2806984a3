#include "daemon/caller.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <vector>

namespace tracerd {
namespace {

// A group's entry lists its members.
constexpr size_t kEntryBytes = size_t{1} << 20;

template <typename Entry>
absl::StatusOr<uint32_t> FindId(const std::string& text, const char* noun, uint32_t Entry::*id,
                                int (*look_up)(const char*, Entry*, char*, size_t, Entry**)) {
  if (uint32_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  Entry entry{};
  Entry* found = nullptr;
  std::vector<char> strings(kEntryBytes);
  if (text.find('\0') == std::string::npos)
    look_up(text.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found != nullptr) return found->*id;
  return absl::InvalidArgumentError(fmt::format(
      "there is no {} \"{:.64}\" on this host. Check the name, or give its number.", noun, text));
}

}  // namespace

absl::StatusOr<uint32_t> FindUser(const std::string& text) {
  return FindId(text, "user", &passwd::pw_uid, getpwnam_r);
}

absl::StatusOr<uint32_t> FindGroup(const std::string& text) {
  return FindId(text, "group", &group::gr_gid, getgrnam_r);
}

Owner OwnerOf(const v1::Capture& capture) {
  return capture.has_owner_uid() ? Owner(capture.owner_uid()) : std::nullopt;
}

Owner OwnerOf(const v1::Selector& selector) {
  uint32_t uid = 0;
  return absl::SimpleAtoi(selector.user(), &uid) ? OwnerOfProcessesOf(uid) : std::nullopt;
}

Owner OwnerOfProcessesOf(uint32_t uid) {
  return uid == 0 || uid == geteuid() ? std::nullopt : Owner(uid);
}

absl::Status Caller::Narrow(v1::Selector& selector) const {
  Owner named = user;
  if (!selector.user().empty()) {
    ASSIGN_OR_RETURN(named, FindUser(selector.user()));
  }
  if (!MaySee(named)) {
    return absl::PermissionDeniedError(
        "only an operator may choose another user's processes. Leave --user out.");
  }
  if (named) selector.set_user(std::to_string(*named));
  return absl::OkStatus();
}

}  // namespace tracerd
