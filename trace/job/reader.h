// Reads one trace for its meaning: what each name stands for, and which line each stack points to.
#pragma once

#include <string_view>
#include <vector>

#include "base/id_set.h"
#include "trace/analysis/grouping.h"
#include "trace/job/place.h"

namespace tracerd::job {

enum class Role : uint8_t {
  kPlain,
  kProfilerStep,
  kLoader,
  kOptimizer,
  kBackward,
  kCompile,
  kCollectiveCall,
  kGloo,  // lasts until its collective is complete
  kReshape,
  kClone,
  kContiguous,
  kSyncCall,
  kCopyCall,
  kPageableCopy,
  kGarbageCollection,
};

// What a name says about an op, a span, a CUDA call or a kernel.
struct Meaning {
  Role role = Role::kPlain;
  bool is_arithmetic = false;
  bool is_communication_kernel = false;
  bool is_layout_kernel = false;
};

class Reader {
 public:
  // What the first pass over a process found, for the later ones.
  struct Marks {
    std::vector<uint32_t> backward_tracks;
    IdSet layout_ops;
    IdSet pageable_copies;  // by correlation id
  };

  explicit Reader(store::Trace& trace);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  store::Trace& trace() const { return trace_; }
  correlate::Correlator& correlator() { return correlator_; }
  Marks& marks(uint32_t process) { return marks_[process]; }
  const Meaning& MeaningOf(model::StringId name) const { return meanings_[name]; }
  bool HasRole(Role role) const { return (roles_ >> static_cast<int>(role) & 1) != 0; }

  // The user's innermost frame, or 0. All stacks that point to one line give the same frame.
  model::FrameId LineOf(model::FrameId stack) const { return lines_[stack]; }
  // A backward op has its forward op's.
  model::FrameId LineOf(uint32_t process, const model::Event& op) {
    return lines_[op.link == 0 || trace_.frames().size() == 1 ? op.stack
                                                              : origins_.Find(process, op).line];
  }
  Place PlaceOf(model::FrameId line) const;
  // For a line of an installed package, the nearest lines outside all packages that led to it.
  std::vector<Place> OwnCallersOf(const Place& place) const;
  // Without the autograd engine's prefix.
  std::string_view NameOf(model::StringId name) const;

  const model::Track& TrackOf(size_t block) const {
    return trace_.tracks()[trace_.blocks()[block].track];
  }
  // In the file's order.
  const std::vector<size_t>& BlocksOf(uint32_t process) const { return blocks_[process]; }
  template <typename Predicate>
  std::vector<size_t> BlocksOf(uint32_t process, Predicate wants_track) const {
    std::vector<size_t> found;
    for (const size_t block : blocks_[process]) {
      if (wants_track(TrackOf(block))) found.push_back(block);
    }
    return found;
  }
  std::vector<model::Link> LinksOf(size_t index, const model::EventBlock& block);

 private:
  store::Trace& trace_;
  correlate::Correlator correlator_;
  analysis::OriginFinder origins_;
  std::vector<Meaning> meanings_;
  uint32_t roles_ = 0;
  std::vector<model::FrameId> lines_;
  std::vector<std::vector<size_t>> blocks_;
  std::vector<Marks> marks_;
};

}  // namespace tracerd::job
