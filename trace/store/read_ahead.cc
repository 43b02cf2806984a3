#include "trace/store/read_ahead.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

namespace tracerd::store {
namespace {

class ReadAhead {
 public:
  explicit ReadAhead(Trace& trace) : trace_(trace) {}

  const Trace& trace() const { return trace_; }

  // Null if no thread helps.
  SharedBlock Read(size_t block) {
    std::unique_lock held(lock_);
    if (!has_helper_) return nullptr;
    std::shared_ptr<Slot> slot = SlotOf(block);
    if (!slot) slot = AddSlot(block);
    WantThoseAfter(block);
    if (!slot->is_taken) Decode(*slot, held);
    // Where decoding is most of the work, both threads do it.
    while (!slot->events) DecodeNextOrWait(held);
    return slot->events;
  }

  void HelpUntilDone() {
    std::unique_lock held(lock_);
    has_helper_ = true;
    while (!is_done_) DecodeNextOrWait(held);
  }

  void Finish() {
    const std::lock_guard held(lock_);
    is_done_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr size_t kSlots = 8;
  static constexpr int kBlocksAhead = 3;
  // A track's next block is looked for among so many.
  static constexpr size_t kNeighbours = 64;
  // Fewer are decoded in less time than it takes to wake a thread.
  static constexpr uint32_t kFewestRows = 1024;

  struct Slot {
    size_t block = 0;
    bool is_taken = false;  // by the thread that decodes it
    SharedBlock events;
  };

  void Decode(Slot& slot, std::unique_lock<std::mutex>& held) {
    slot.is_taken = true;
    held.unlock();
    auto events = std::make_shared<const model::EventBlock>(trace_.ReadEvents(slot.block));
    held.lock();
    slot.events = std::move(events);
    changed_.notify_all();
  }

  void DecodeNextOrWait(std::unique_lock<std::mutex>& held) {
    const auto wanted = std::ranges::find(slots_, false, &Slot::is_taken);
    if (wanted == slots_.end()) return changed_.wait(held);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it may leave the deque
    const std::shared_ptr<Slot> slot = *wanted;
    Decode(*slot, held);
  }

  std::shared_ptr<Slot> AddSlot(size_t block) {
    if (slots_.size() == kSlots) slots_.pop_front();
    slots_.emplace_back(std::make_shared<Slot>())->block = block;
    return slots_.back();
  }

  std::shared_ptr<Slot> SlotOf(size_t block) const {
    const auto found = std::ranges::find(slots_, block, &Slot::block);
    return found != slots_.end() ? *found : nullptr;
  }

  void WantThoseAfter(size_t block) {
    const std::vector<model::BlockInfo>& blocks = trace_.blocks();
    const size_t end = std::min(blocks.size(), block + kNeighbours);
    int found = 0;
    for (size_t next = block + 1; next < end && found < kBlocksAhead; ++next) {
      if (blocks[next].track != blocks[block].track) continue;
      ++found;
      if (blocks[next].rows < kFewestRows || SlotOf(next)) continue;
      AddSlot(next);
      changed_.notify_all();
    }
  }

  Trace& trace_;
  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Slot>> slots_;  // the oldest first
  bool has_helper_ = false;
  bool is_done_ = false;
};

thread_local ReadAhead* this_threads = nullptr;

}  // namespace

void WithReadAhead(Trace& trace, const ForEach& for_each, const std::function<void()>& work) {
  ReadAhead ahead(trace);
  // With one thread, the helper's turn comes when the work is done.
  for_each(2, [&](size_t task) {
    if (task != 0) return ahead.HelpUntilDone();
    const absl::Cleanup finish = [&] {
      this_threads = nullptr;
      ahead.Finish();
    };
    this_threads = &ahead;
    work();
  });
}

SharedBlock ReadShared(Trace& trace, size_t block) {
  if (this_threads != nullptr && &this_threads->trace() == &trace) {
    if (SharedBlock events = this_threads->Read(block)) return events;
  }
  return std::make_shared<const model::EventBlock>(trace.ReadEvents(block));
}

}  // namespace tracerd::store
