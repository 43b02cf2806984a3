// One process's recent past, in bounded memory. Whole blocks are overwritten, oldest first. Names
// never are, and neither is the last block of a thread that still has spans open.
//
// Device work and CUDA calls are kept only for the last seconds, and then as statistics. The
// slowest requests outlast their blocks, though not what they did.
//
// A copy shares the blocks and the stacks, which never change, and so can go to another thread.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "daemon/flight/kernel_reducer.h"
#include "probes/sample_runs.h"
#include "trace/store/trace_writer.h"

namespace tracerd::flight {

class FlightHistory {
 public:
  explicit FlightHistory(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  // First the definitions of a batch, and then its blocks.
  void AddDefinitions(model::Batch& batch);
  void AddBlocks(const model::Batch& batch);
  void AddSampling(const probes::Sampling& sampling);
  // Also forgets what ended before `horizon`, a CLOCK_MONOTONIC time.
  void Trim(int64_t horizon, int64_t epoch_offset);

  // Takes out the time whose events or samples are forgotten.
  void ClipCoverage(model::Process& process) const;

  // Uncompressed, so more than it takes in a file.
  uint64_t bytes() const { return block_bytes_ + work_bytes_ + run_bytes_; }
  const std::string& text(model::StringId id) const { return strings_[id]; }
  const model::Track& track(uint32_t id) const { return *tracks_.at(id); }

  // Adds it to another trace, as one more process. Returns the earliest time in it.
  absl::StatusOr<int64_t> WriteTo(model::Process process, int64_t epoch_offset,
                                  model::TraceBuilder& trace, store::TraceWriter& writer) const;

 private:
  struct Block {
    model::BlockInfo info;
    std::shared_ptr<const model::Track> track;
    std::string columns;
    uint64_t batch;
  };
  using SharedBlock = std::shared_ptr<const Block>;

  SharedBlock Encode(const model::EventBlock& events,
                     std::shared_ptr<const model::Track> track) const;
  void ReduceOldWork();
  void KeepSlowest(const model::EventBlock& requests);
  // All threads' at once, so that what is left begins at one time.
  void DropOldestBatch();

  uint64_t max_bytes_;
  std::vector<std::string> strings_ = {""};
  std::vector<model::Frame> frames_ = {model::Frame{}};
  std::vector<model::Module> modules_ = {model::Module{}};
  uint32_t track_count_ = 0;
  std::map<uint32_t, std::shared_ptr<const model::Track>> tracks_;  // that may get more blocks

  std::deque<SharedBlock> blocks_;
  uint64_t batches_ = 0;
  uint64_t block_bytes_ = 0;
  std::map<uint32_t, SharedBlock> still_open_;  // by track, and perhaps no longer in blocks_
  uint64_t overwritten_ = 0;
  int64_t blocks_whole_from_ = -model::kMaxTime;

  std::multimap<int64_t, SharedBlock> slowest_;  // by latency; a request each

  std::deque<SharedBlock> work_;
  uint64_t work_bytes_ = 0;
  int64_t work_whole_from_ = -model::kMaxTime;
  KernelReducer reducer_;

  probes::SampleRuns open_runs_;
  std::deque<probes::SampleRun> runs_;
  uint64_t run_bytes_ = 0;
  int64_t runs_whole_from_ = -model::kMaxTime;  // in the trace's time
};

}  // namespace tracerd::flight
