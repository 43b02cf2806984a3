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

// Returns 0 or an errno. The umask stays as it is, since other threads may be making files.
int MakeDirectories(const fs::path& dir, bool is_shared) {
  fs::path path;
  for (const fs::path& part : dir) {
    path /= part;
    if (access(path.c_str(), F_OK) == 0) continue;
    if (mkdir(path.c_str(), 0700) != 0) {
      if (errno == EEXIST) continue;
      return errno;
    }
    if (!is_shared) continue;
    const UniqueFd made(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (!made.valid() || fstat(made.get(), &status) != 0) return errno;
    // Others may pass through it but not open it, or they could take the lock.
    if (status.st_uid == geteuid() && fchmod(made.get(), status.st_mode | 0011) != 0) return errno;
  }
  return 0;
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

std::optional<FileId> IdOf(int dir, const std::string& path) {
  struct stat status {};
  if (fstatat(dir, path.c_str(), &status, AT_EMPTY_PATH) != 0) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

absl::Status RuntimeDir::Claim() {
  const std::string name = "the runtime directory " + path_.string();
  if ((path_.string() + abi::kControlSocket).size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::InvalidArgumentError(name + " is too long a path for a socket. " + kAdvice);
  }
  const int error = MakeDirectories(path_, is_shared_);
  UniqueFd claim(error != 0 ? -1 : open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!claim.valid()) return SystemError(error != 0 ? error : errno, "cannot use " + name, kAdvice);
  struct stat owner {};
  if (fstat(claim.get(), &owner) != 0 || (owner.st_uid != geteuid() && owner.st_uid != 0)) {
    return absl::PermissionDeniedError(name + " belongs to another user. " + kAdvice);
  }
  if (IdOf(claim.get(), "") == IdOf(claim_.get(), "")) return absl::OkStatus();
  if (flock(claim.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::AlreadyExistsError("another daemon is using " + name + ". " + kAdvice);
  }
  // A shared lock marks a directory that was made again: see AwaitTurnIn in listeners.cc.
  if (claim_.valid()) flock(claim.get(), LOCK_SH | LOCK_NB);
  claim_ = std::move(claim);
  return absl::OkStatus();
}

void RuntimeDir::Remove() const {
  if (IdOf(AT_FDCWD, path_) == IdOf(claim_.get(), "")) rmdir(path_.c_str());
}

}  // namespace tracerd::runtime
