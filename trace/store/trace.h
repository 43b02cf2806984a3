#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "trace/model/roles.h"
#include "trace/model/trace_builder.h"
#include "trace/store/block_io.h"

namespace tracerd::store {

// An open `.trd` file. Names and metadata are in memory; events are read a block at a time.
class Trace {
 public:
  // Reads up to the last whole block, and adds a warning if there should be more. `name` is for
  // messages.
  static absl::StatusOr<Trace> Open(UniqueFd file, std::string name);

  const std::string& name() const { return name_; }
  int fd() const { return file_.get(); }
  // Whether the writer finished, and every block is intact.
  bool is_complete() const { return is_complete_; }

  const model::TraceInfo& info() const { return metadata_.info; }
  const std::vector<model::Process>& processes() const { return metadata_.processes; }
  const std::vector<model::Track>& tracks() const { return metadata_.tracks; }
  const std::string& HostOf(const model::Process& process) const {
    return process.host.empty() ? info().host : process.host;
  }
  const std::vector<std::string>& strings() const { return strings_; }
  // A frame's caller has a lower id.
  const std::vector<model::Frame>& frames() const { return frames_; }
  // A module's caller has a lower id.
  const std::vector<model::Module>& modules() const { return modules_; }
  const std::vector<model::BlockInfo>& blocks() const { return blocks_; }
  const model::Track& TrackOf(size_t block) const { return tracks()[blocks_[block].track]; }
  // In the file's order.
  const std::vector<size_t>& BlocksOf(uint32_t process) const { return blocks_of_[process]; }
  // Only one thread at a time may ask for meanings. Another may read events meanwhile.
  model::Meaning MeaningOf(const model::Event& event) const {
    return meanings_.Of(event.kind, event.name, strings_[event.name]);
  }
  model::Meaning MeaningOfSpan(model::StringId name) const {
    return meanings_.Of(model::EventKind::kSpan, name, strings_[name]);
  }
  // When that source was recording the process, in order. If the trace does not say, it is taken
  // to have recorded from the trace's start to the process's end.
  std::vector<model::Interval> CoverageOf(uint32_t process, const std::string& source) const;
  uint64_t CountEvents() const;
  uint64_t CountLost() const;

  // Every id in the result is valid. A block that cannot be read is empty, and sets status().
  model::EventBlock ReadEvents(size_t block);
  // One for each event, blank where none was stored.
  std::vector<model::Link> ReadLinks(size_t block);
  const absl::Status& status() const { return status_; }

  // How far ids move when Extend puts a batch's after the trace's own.
  struct Shift {
    uint32_t frames;
    uint32_t modules;
  };
  // Adds a batch's strings, frames and modules, in memory only.
  Shift Extend(const model::Batch& batch);
  // Passes each block that is read from now on through `amend`. Stored links are then ignored.
  void Amend(std::function<void(model::EventBlock&)> amend) { amend_ = std::move(amend); }
  // Moves every time by `fit.shift`, in memory only, unless that would leave the range of times.
  void MoveInTime(const model::ClockFit& fit);
  // Gives every process that rank, in memory only, unless one has a rank.
  void AssumeRank(int32_t rank);
  // Lets each op or span of that name end a step, in memory only.
  void StepOn(const std::string& name);
  void AddWarning(std::string warning) { metadata_.info.warnings.push_back(std::move(warning)); }

 private:
  struct Place {
    uint64_t events = 0;
    uint64_t links = 0;    // 0 if none
    bool is_last = false;  // of its track, so what continues in it is unfinished
  };

  Trace(UniqueFd file, std::string name);
  absl::Status ReadHeader();
  void Scan();
  bool Index(const trd::StoredBlock& block, uint64_t offset);
  bool IndexFrames(std::string_view payload);
  bool IndexModules(std::string_view payload);
  void ExtendOpenSpans();
  std::optional<std::string> ReadPayload(uint64_t offset);
  bool IsValid(const model::Event& event, const model::EventBlock& block) const;
  bool IsValid(const model::Link& link) const;
  void ReportUnreadable(uint64_t offset);

  UniqueFd file_;
  std::string name_;
  trd::BlockDecoder decoder_;
  uint16_t version_ = 0;  // the format's major one
  bool is_complete_ = false;
  model::Metadata metadata_;
  std::vector<std::string> strings_ = {""};
  std::vector<model::Frame> frames_ = {model::Frame{}};
  std::vector<model::Module> modules_ = {model::Module{}};
  mutable model::Meanings meanings_;
  std::function<void(model::EventBlock&)> amend_;
  std::vector<model::BlockInfo> blocks_;
  std::vector<Place> places_;
  std::vector<std::vector<size_t>> blocks_of_;  // by process
  int64_t time_shift_ = 0;                      // `blocks_` has it, and the file does not
  absl::Status status_;
};

}  // namespace tracerd::store
