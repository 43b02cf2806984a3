#include "daemon/runtime/caller.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <vector>

namespace tracerd::runtime {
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

std::string NameOfUser(uint32_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> strings(kEntryBytes);
  getpwuid_r(uid, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

Owner OwnerOfProcessesOf(uint32_t uid) {
  return uid == 0 || uid == geteuid() ? std::nullopt : Owner(uid);
}

}  // namespace tracerd::runtime
