// Ties device work to its launch call, the call to its op and user span, and a backward op to its
// forward op. A wrong link is worse than none, so anything unsure stays unlinked.
//
// It keeps only an index of blocks, and reads the few that a lookup needs. The daemon runs it on
// the file that it is writing; readers run it for the links that the daemon could not make.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trace/correlate/indexed_block.h"
#include "trace/correlate/key_index.h"
#include "trace/model/metadata.h"
#include "trace/store/read_ahead.h"
#include "trace/store/trace.h"

namespace tracerd::correlate {

class Correlator {
 public:
  // Blocks are numbered in the order in which they are added; so are tracks.
  explicit Correlator(std::function<store::SharedBlock(size_t block)> read)
      : read_(std::move(read)) {}
  // Over a whole trace, which must outlive it.
  explicit Correlator(store::Trace& trace);

  void AddTrack(const model::Track& track);
  void AddBlock(const model::BlockInfo& info);

  // Fills in each of `links` that has neither an op nor a span.
  void Complete(const model::EventBlock& device_work, std::vector<model::Link>& links);

  // The forward op that `forward` (an Event::link) names.
  std::optional<model::Event> ForwardOp(uint32_t process, uint64_t forward);

  // The arguments of the op with that id. Good until the next call.
  std::string_view ArgsOfOp(uint32_t process, uint64_t id);

  // Frees the blocks that it has read.
  void Forget() { cache_.clear(); }

 private:
  struct Found {
    model::Event event;
    uint32_t track;
  };
  struct TimedBlock {
    int64_t from;
    int64_t to;
    size_t block;
  };
  struct ProcessIndex {
    KeyIndex calls;
    KeyIndex host_spans;
    KeyIndex forward_ops;
    std::map<std::string, std::vector<uint32_t>> threads_by_tid;
  };
  struct Cached {
    std::unique_ptr<IndexedBlock> block;
    uint64_t last_use;
  };

  model::Link LinkFor(uint32_t process, const model::Event& work);
  // The one with that id that is nearest to `time`.
  std::optional<Found> FindCall(uint32_t process, uint64_t id, int64_t time, int64_t max_distance);
  std::optional<Found> FindById(uint32_t process, uint64_t id);
  std::optional<Found> FindAround(const Found& inner, model::EventKind kind);
  // Good until the next call.
  IndexedBlock& Load(size_t block);

  std::function<store::SharedBlock(size_t)> read_;
  std::vector<model::Track> tracks_;
  std::vector<std::vector<TimedBlock>> blocks_by_track_;
  std::map<uint32_t, ProcessIndex> processes_;
  size_t block_count_ = 0;
  absl::flat_hash_map<size_t, Cached> cache_;
  uint64_t uses_ = 0;
};

}  // namespace tracerd::correlate
