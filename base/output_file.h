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

}  // namespace tracerd
