// Collects a trace as it is made, and hands over what is new in batches.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/event.h"
#include "trace/model/metadata.h"

namespace tracerd::model {

// Strings, frames and modules take the next free ids, from 1.
struct Batch {
  std::vector<std::string> strings;
  std::vector<Frame> frames;
  std::vector<Module> modules;
  MetadataUpdate metadata;
  std::vector<EventBlock> blocks;
  std::vector<uint32_t> ended_tracks;  // no later batch has a block of these
};

class TraceBuilder {
 public:
  // Any bytes; they are stored as valid UTF-8.
  StringId Intern(std::string_view text);
  FrameId Intern(const Frame& frame);
  ModuleId Intern(const Module& module);
  const Module& module(ModuleId id) const { return modules_[id]; }
  // A module's path, which is kept so that its submodules' can be built on it.
  StringId InternPath(const std::string& path);
  const std::string& PathOf(ModuleId id) { return paths_[modules_[id].path]; }

  uint32_t AddProcess(Process process);
  uint32_t AddTrack(Track track);
  void EndTrack(uint32_t track) { batch_.ended_tracks.push_back(track); }
  void AddBlock(EventBlock block) { batch_.blocks.push_back(std::move(block)); }

  const TraceInfo& info() const { return info_; }
  const std::vector<Process>& processes() const { return processes_; }
  // The reference is good until the next call. The change is part of the next batch.
  TraceInfo& EditInfo();
  Process& EditProcess(uint32_t index);

  bool HasBlocks() const { return !batch_.blocks.empty(); }
  Batch TakeBatch();

 private:
  absl::flat_hash_map<std::string, StringId> strings_ = {{"", 0}};
  absl::flat_hash_map<std::array<uint32_t, 5>, FrameId> frames_;
  absl::flat_hash_map<std::array<uint32_t, 5>, ModuleId> module_ids_;
  std::vector<Module> modules_ = {Module{}};
  absl::flat_hash_map<StringId, std::string> paths_;
  TraceInfo info_;
  std::vector<Process> processes_;
  uint32_t tracks_ = 0;
  Batch batch_;
};

}  // namespace tracerd::model
