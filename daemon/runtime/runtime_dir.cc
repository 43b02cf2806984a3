#include "daemon/runtime/runtime_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "proto/handshake.h"

namespace tracerd::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAdvice = "Choose another with --runtime-dir or TRACERD_RUNTIME_DIR.";

fs::path FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

fs::path DefaultRuntimeDir() {
  if (fs::path chosen = FromEnvironment(abi::kRuntimeDirVariable); !chosen.empty()) return chosen;
  return geteuid() == 0 ? abi::kSystemRuntimeDir : abi::UserRuntimeDir();
}

fs::path DefaultStateDir() {
  if (geteuid() == 0) return "/var/lib/tracerd";
  const fs::path base = FromEnvironment("XDG_STATE_HOME");
  return (base.empty() ? FromEnvironment("HOME") / ".local/state" : base) / "tracerd";
}

absl::StatusOr<UniqueFd> ClaimRuntimeDir(const fs::path& dir, bool is_shared) {
  const std::string name = "the runtime directory " + dir.string();
  if ((dir.string() + abi::kControlSocket).size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::InvalidArgumentError(name + " is too long a path for a socket. " + kAdvice);
  }
  std::error_code error;
  // Others may pass through it but not open it, or they could take the lock.
  const mode_t usual = umask(is_shared ? 0066 : 0077);
  fs::create_directories(dir, error);
  umask(usual);
  UniqueFd claim(error ? -1 : open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!claim.valid())
    return SystemError(error ? error.value() : errno, "cannot use " + name, kAdvice);
  struct stat owner {};
  if (fstat(claim.get(), &owner) != 0 || (owner.st_uid != geteuid() && owner.st_uid != 0)) {
    return absl::PermissionDeniedError(name + " belongs to another user. " + kAdvice);
  }
  if (flock(claim.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::AlreadyExistsError("another daemon is using " + name + ". " + kAdvice);
  }
  return claim;
}

}  // namespace tracerd::runtime
