// The finished captures in the state directory: ID.trd, and ID.info with what `list` shows, which
// is rebuilt from the trace if it is missing. No client ever chooses a path here.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "proto/tracerd.pb.h"
#include "trace/base/file.h"
#include "trace/model/metadata.h"

namespace tracerd {

// Empty unless the processes that have a job all have the same.
std::string CommonJob(const std::vector<Process>& processes);

// What `list` shows of a trace file.
v1::Capture DescribeFile(const std::string& id, UniqueFd file);

class CaptureStore {
 public:
  struct NewFile {
    std::string id;
    uint64_t token;  // the id as the agents know it
    UniqueFd file;
  };

  static absl::StatusOr<CaptureStore> Open(const std::filesystem::path& directory);

  const std::filesystem::path& directory() const { return directory_; }
  const std::map<std::string, v1::Capture>& captures() const { return captures_; }

  absl::StatusOr<NewFile> CreateFile() const;
  void Add(const v1::Capture& capture);
  absl::StatusOr<v1::Capture> Find(const std::string& id) const;
  absl::StatusOr<UniqueFd> OpenFile(const std::string& id) const;
  absl::Status Delete(const std::string& id);

 private:
  explicit CaptureStore(std::filesystem::path directory) : directory_(std::move(directory)) {}
  void Load(const std::string& id);
  std::filesystem::path PathOf(const std::string& id, const char* ending) const;

  std::filesystem::path directory_;
  std::map<std::string, v1::Capture> captures_;
};

}  // namespace tracerd
