// The finished captures in the state directory: ID.trd, and ID.info with what `list` shows, which
// is rebuilt from the trace if it is missing. A user's are in users/UID, so that they stay theirs
// after a crash. No client ever chooses a path here.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/file.h"
#include "daemon/runtime/caller.h"
#include "proto/tracerd.pb.h"
#include "trace/model/metadata.h"

namespace tracerd::capture {

// Empty unless the processes that have a job all have the same.
std::string CommonJob(const std::vector<model::Process>& processes);

// `chosen` is the name by which the processes were selected, if any.
void NameJob(v1::Capture& capture, const std::vector<model::Process>& processes,
             const std::string& chosen = "");

// What `list` shows of a trace file.
v1::Capture DescribeFile(const std::string& id, UniqueFd file);

class CaptureStore {
 public:
  struct NewFile {
    std::string id;
    uint64_t token;  // the id as the agents know it
    UniqueFd file;
    runtime::Owner owner;
    std::string key;

    // Adds what its trace does not hold.
    void Label(v1::Capture& capture) const;
  };

  static absl::StatusOr<CaptureStore> Open(const std::filesystem::path& directory);

  const std::filesystem::path& directory() const { return directory_; }
  const std::map<std::string, v1::Capture>& captures() const { return captures_; }

  uint64_t BytesOf(const runtime::Owner& owner) const;
  std::filesystem::path PathOf(const runtime::Owner& owner, const std::string& id,
                               const char* ending) const;

  absl::StatusOr<NewFile> CreateFile(const runtime::Owner& owner, const std::string& key) const;
  void Add(const v1::Capture& capture);
  // These take one of captures().
  absl::StatusOr<UniqueFd> OpenFile(const v1::Capture& capture) const;
  absl::Status Delete(const v1::Capture& capture);

 private:
  explicit CaptureStore(std::filesystem::path directory) : directory_(std::move(directory)) {}
  void LoadAllOf(const runtime::Owner& owner);
  void Load(const runtime::Owner& owner, const std::string& id);
  std::filesystem::path DirectoryOf(const runtime::Owner& owner) const;

  std::filesystem::path directory_;
  std::map<std::string, v1::Capture> captures_;
};

}  // namespace tracerd::capture
