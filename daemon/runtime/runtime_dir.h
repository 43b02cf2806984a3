// The directories that the daemon keeps its sockets and its traces in.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "base/file.h"

namespace tracerd::runtime {

std::filesystem::path DefaultRuntimeDir();
std::filesystem::path DefaultStateDir();

// A file's device and inode. No other file gets them while it is open, or a socket is bound to it.
using FileId = std::pair<dev_t, ino_t>;
// Nothing if there is no such file. `path` may be relative to `dir`, or empty for `dir` itself.
std::optional<FileId> IdOf(int dir, const std::string& path);

// A directory for sockets, which a lock holds against other daemons.
class RuntimeDir {
 public:
  RuntimeDir(std::filesystem::path path, bool is_shared)
      : path_(std::move(path)), is_shared_(is_shared) {}

  // The directory that was claimed last, wherever it is now.
  int fd() const { return claim_.get(); }

  // Makes the directory if it is missing, checks its owner and takes the lock. Call it again
  // before each use: the path may lead to another directory by then.
  absl::Status Claim();
  // Only if it is empty, and the path still leads to the one that was claimed.
  void Remove() const;

 private:
  std::filesystem::path path_;
  bool is_shared_;
  UniqueFd claim_;
};

}  // namespace tracerd::runtime
