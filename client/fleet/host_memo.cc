#include "client/fleet/host_memo.h"

#include <absl/strings/escaping.h>

#include <fstream>

#include "base/output_file.h"

namespace tracerd::fleet {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days kKeptFor(90);

fs::path MemoDirectory() { return UserDirectory("XDG_STATE_HOME", ".local/state") / "hosts"; }

// An id may be a key of the user's choice, and so any text.
fs::path PathOf(const std::string& id) {
  return MemoDirectory() / ('_' + absl::WebSafeBase64Escape(id));
}

}  // namespace

fs::path UserDirectory(const char* variable, const char* under_home) {
  const char* base = std::getenv(variable);
  if (base != nullptr && *base != '\0') return fs::path(base) / "tracerd";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : "/nonexistent") / under_home / "tracerd";
}

void RememberHosts(const std::string& id, const HostMemo& memo) {
  std::error_code ignored;
  fs::create_directories(MemoDirectory(), ignored);
  for (const fs::directory_entry& old : fs::directory_iterator(MemoDirectory(), ignored)) {
    if (old.last_write_time(ignored) < fs::file_time_type::clock::now() - kKeptFor)
      fs::remove(old, ignored);
  }
  std::string text = memo.service + '\n';
  for (const std::string& host : memo.hosts) {
    const auto address = memo.addresses.find(host);
    text += host + (address != memo.addresses.end() ? '=' + address->second : "") + '\n';
  }
  absl::StatusOr<OutputFile> file = OutputFile::Create(PathOf(id));
  if (file.ok() && file->Write(text).ok()) file->Commit().IgnoreError();
}

std::optional<HostMemo> RecallHosts(const std::string& id) {
  HostMemo memo;
  std::ifstream file(PathOf(id));
  std::getline(file, memo.service);
  for (std::string host; file >> host;) {
    const size_t equals = host.find('=');
    memo.hosts.push_back(host.substr(0, equals));
    if (equals != std::string::npos) memo.addresses[memo.hosts.back()] = host.substr(equals + 1);
  }
  return memo.hosts.empty() ? std::nullopt : std::optional(memo);
}

void ForgetHosts(const std::string& id) {
  std::error_code ignored;
  fs::remove(PathOf(id), ignored);
}

}  // namespace tracerd::fleet
