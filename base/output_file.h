#pragma once

#include <filesystem>
#include <string_view>

#include "base/file.h"

namespace tracerd {

// A file that appears whole or not at all. Create it before the work, so that a bad path wastes
// none. Pipes and devices are written in place.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path);

  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  // Makes the file's directory again, if that has been removed since Create.
  void RestoreDirectory() const;
  absl::Status Write(std::string_view bytes);
  absl::Status Commit();

 private:
  explicit OutputFile(std::filesystem::path path) : path_(std::move(path)) {}
  absl::Status Failure(int error) const;
  absl::Status OpenUnfinished();

  std::filesystem::path path_;
  std::filesystem::path target_;  // with symbolic links followed; empty when written in place
  std::filesystem::path unfinished_;
  UniqueFd fd_;
};

// A SystemError for a path that cannot be written.
absl::Status WriteError(int error, const std::string& what, const std::string& advice);
// Whether such an error lies with the disk, and not with the choice of path.
bool IsDiskTrouble(const absl::Status& status);

}  // namespace tracerd
