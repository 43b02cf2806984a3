#include "base/output_file.h"

#include <fcntl.h>

namespace tracerd {

namespace fs = std::filesystem;

absl::StatusOr<OutputFile> OutputFile::Create(const fs::path& path) {
  OutputFile file(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (path.empty()) return file.Failure(ENOENT);
  if (fs::is_directory(status) || !path.has_filename()) return file.Failure(EISDIR);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file.fd_ = UniqueFd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.fd_.valid()) return file.Failure(errno);
    return file;
  }
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) return file.Failure(errno);
  file.target_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return file.Failure(error.value());
  // Only a trial: hours may pass before the first write, and a killed run should leave no litter.
  RETURN_IF_ERROR(file.OpenUnfinished());
  unlink(std::exchange(file.unfinished_, {}).c_str());
  file.fd_ = UniqueFd();
  return file;
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      target_(std::move(other.target_)),
      unfinished_(std::exchange(other.unfinished_, {})),
      fd_(std::move(other.fd_)) {}

OutputFile::~OutputFile() {
  if (!unfinished_.empty()) unlink(unfinished_.c_str());
}

absl::Status OutputFile::OpenUnfinished() {
  for (int attempt = 0; !fd_.valid(); ++attempt) {
    const fs::path name = target_.parent_path() / (".tracerd-" + std::to_string(getpid()) + "-" +
                                                   std::to_string(attempt) + ".tmp");
    const int fd = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 && errno != EEXIST) return Failure(errno);
    fd_ = UniqueFd(fd);
    if (fd_.valid()) unfinished_ = name;
  }
  return absl::OkStatus();
}

void OutputFile::RestoreDirectory() const {
  std::error_code ignored;  // the next write says what is wrong
  fs::create_directories(target_.parent_path(), ignored);
}

absl::Status OutputFile::Write(std::string_view bytes) {
  RETURN_IF_ERROR(OpenUnfinished());
  const int error = WriteAll(fd_.get(), bytes);
  return error == 0 ? absl::OkStatus() : Failure(error);
}

absl::Status OutputFile::Commit() {
  if (target_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(OpenUnfinished());
  if (fsync(fd_.get()) != 0 || rename(unfinished_.c_str(), target_.c_str()) != 0) {
    return Failure(errno);
  }
  unfinished_.clear();
  return absl::OkStatus();
}

absl::Status OutputFile::Failure(int error) const {
  const char* advice = error == ENOENT   ? "Create its directory, or choose another path."
                       : error == EISDIR ? "Name a file."
                       : error == ENOSPC ? "Free some space, or choose another disk."
                                         : "Choose a path that you can write to.";
  return WriteError(error, "cannot write " + path_.string(), advice);
}

absl::Status WriteError(int error, const std::string& what, const std::string& advice) {
  const absl::Status status = SystemError(error, what, advice);
  const bool is_failing = error == EROFS || error == EIO || error == ESTALE;
  return is_failing ? absl::UnavailableError(status.message()) : status;
}

bool IsDiskTrouble(const absl::Status& status) {
  return absl::IsResourceExhausted(status) || absl::IsUnavailable(status);
}

}  // namespace tracerd
