#include "trace/model/trace_builder.h"

#include <bit>
#include <utility>

#include "base/text.h"

namespace tracerd::model {

StringId TraceBuilder::Intern(std::string_view text) {
  const auto [entry, is_new] =
      strings_.try_emplace(absl::string_view(text.data(), text.size()), strings_.size());
  if (is_new) batch_.strings.push_back(ToValidUtf8(text));
  return entry->second;
}

FrameId TraceBuilder::Intern(const Frame& frame) {
  const auto [entry, is_new] =
      frames_.try_emplace(std::bit_cast<std::array<uint32_t, 5>>(frame), frames_.size() + 1);
  if (is_new) batch_.frames.push_back(frame);
  return entry->second;
}

ModuleId TraceBuilder::Intern(const Module& module) {
  const auto [entry, is_new] =
      module_ids_.try_emplace(std::bit_cast<std::array<uint32_t, 5>>(module), modules_.size());
  if (is_new) batch_.modules.push_back(modules_.emplace_back(module));
  return entry->second;
}

StringId TraceBuilder::InternPath(const std::string& path) {
  return paths_.try_emplace(Intern(path), path).first->first;
}

uint32_t TraceBuilder::AddProcess(Process process) {
  const uint32_t index = processes_.size();
  processes_.emplace_back();
  EditProcess(index) = std::move(process);
  return index;
}

uint32_t TraceBuilder::AddTrack(Track track) {
  batch_.metadata.tracks.push_back(std::move(track));
  return tracks_++;
}

TraceInfo& TraceBuilder::EditInfo() {
  batch_.metadata.info.emplace();
  return info_;
}

Process& TraceBuilder::EditProcess(uint32_t index) {
  batch_.metadata.processes.try_emplace(index);
  return processes_[index];
}

Batch TraceBuilder::TakeBatch() {
  if (batch_.metadata.info) batch_.metadata.info = info_;
  for (auto& [index, process] : batch_.metadata.processes) process = processes_[index];
  return std::exchange(batch_, {});
}

}  // namespace tracerd::model
