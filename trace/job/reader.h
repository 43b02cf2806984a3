// Reads one trace for the job model: which line each stack points to, and what launched each
// kernel.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/id_set.h"
#include "trace/analysis/grouping.h"
#include "trace/job/place.h"
#include "trace/job/stacks.h"

namespace tracerd::job {

class Reader {
 public:
  // What the first pass over a process found, for the later ones.
  struct Marks {
    std::vector<uint32_t> backward_tracks;
    OpLines op_lines;
    IdSet layout_ops;
    IdSet pageable_copies;  // by correlation id
    // By correlation id: when each CUDA call that took long returned.
    absl::flat_hash_map<uint64_t, int64_t> long_calls;
    bool has_gc_spans = false;  // among other events, as torch.profiler records them
  };

  explicit Reader(store::Trace& trace);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  store::Trace& trace() const { return trace_; }
  correlate::Correlator& correlator() { return correlator_; }
  Marks& marks(uint32_t process) { return marks_[process]; }
  const Stacks& stacks() const { return stacks_; }
  // The last process's are kept.
  std::shared_ptr<const analysis::SampledThreads> SamplesOf(uint32_t process);

  // The user's innermost frame, or 0. All stacks that point to one line give the same frame.
  model::FrameId LineOf(model::FrameId stack) const { return stacks_.LineOf(stack); }
  // A backward op has its forward op's.
  model::FrameId LineOf(uint32_t process, const model::Event& op) {
    return LineOf(op.link == 0 || trace_.frames().size() == 1 ? op.stack
                                                              : origins_.Find(process, op).line);
  }
  // The user's line that called the outermost module, or 0.
  model::FrameId EntryOf(model::FrameId stack) const { return entries_[stack]; }
  Place PlaceOf(model::FrameId line) const;
  // For a line of an installed package, the nearest lines outside all packages that led to it.
  std::vector<Place> OwnCallersOf(const Place& place) const;
  // A backward op goes by its node's name.
  std::string_view NameOf(model::StringId name) const;

  // In the file's order.
  template <typename Predicate>
  std::vector<size_t> BlocksOf(uint32_t process, Predicate wants_track) const {
    std::vector<size_t> found;
    for (const size_t block : trace_.BlocksOf(process)) {
      if (wants_track(trace_.TrackOf(block))) found.push_back(block);
    }
    return found;
  }
  // Those that can say what that thread did or what paused it, among thousands of threads.
  std::vector<size_t> BlocksAround(uint32_t process, const std::string& tid);
  // Each is empty if the trace does not say.
  std::string HostOf(uint32_t process) const;
  std::string GpuModelOf(uint32_t process) const;
  // When its kernels were recorded in full.
  std::vector<model::Interval> DeviceCoverage(uint32_t process) const;
  // False if it has kernels without any of the calls that launch them or wait for them.
  bool HasLaunches(uint32_t process) const;
  std::vector<model::Link> LinksOf(size_t index, const model::EventBlock& block);

 private:
  store::Trace& trace_;
  correlate::Correlator correlator_;
  analysis::OriginFinder origins_;
  Stacks stacks_;
  std::vector<model::FrameId> entries_;
  std::vector<Marks> marks_;
  struct BlocksByThread {
    absl::flat_hash_map<std::string, std::vector<size_t>> own;
    std::vector<size_t> pauses;
  };
  absl::flat_hash_map<uint32_t, BlocksByThread> by_thread_;
  uint32_t sampled_process_ = 0;
  std::shared_ptr<const analysis::SampledThreads> samples_;
};

// Tells a copy that only rearranges a tensor, among one thread's ops in order of start.
class LayoutFinder {
 public:
  bool IsLayout(const model::Event& op, model::Role role) {
    if (role == model::Role::kReshape) reshape_end_ = std::max(reshape_end_, op.end);
    return role == model::Role::kLayout || (role == model::Role::kClone && op.start < reshape_end_);
  }

 private:
  int64_t reshape_end_ = -model::kMaxTime;
};

}  // namespace tracerd::job
