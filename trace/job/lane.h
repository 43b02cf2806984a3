#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "trace/explain/cause.h"
#include "trace/store/trace.h"

namespace tracerd {

// A stretch of time that has one cause.
struct Piece {
  int64_t start = 0;
  int64_t end = 0;
  int64_t launch = -kMaxTime;  // of device work, if it was recorded
  StringId name = 0;
  FrameId line = 0;
  uint32_t track = 0;
  Cause cause = Cause::kPython;
  Phase phase = Phase::kOther;
  bool is_call = false;  // it begins an op, and does not resume one
};

// The pieces that some blocks hold, in order of start. Blocks are read when their time has come.
// Where pieces overlap, the earlier one hides the later.
class Lane {
 public:
  using Convert = std::function<void(size_t block, std::vector<Piece>& out)>;

  Lane() = default;
  explicit Lane(std::vector<Piece> pieces) : pieces_(std::move(pieces)) { Sort(); }
  Lane(const Trace& trace, const std::vector<size_t>& blocks, Convert convert)
      : convert_(std::move(convert)) {
    for (const size_t block : blocks) {
      unread_.push_back({trace.blocks()[block].from, trace.blocks()[block].to, block});
    }
    std::sort(unread_.begin(), unread_.end(),
              [](const Unread& a, const Unread& b) { return a.from > b.from; });
  }

  // Sees every piece, in order, as it is passed. Pieces of the `unseen` causes go only there.
  void Watch(std::function<void(const Piece&)> watcher, CauseSet unseen) {
    watcher_ = std::move(watcher);
    unseen_ = unseen;
  }

  // The piece that covers `time`, or else the next, or null. Time must never go back.
  const Piece* Peek(int64_t time) {
    while (true) {
      const bool is_empty = next_ == pieces_.size();
      if (!unread_.empty() && (is_empty || unread_.back().from < pieces_[next_].start)) {
        Read(time);
      } else if (is_empty) {
        return nullptr;
      } else if (const Piece& piece = pieces_[next_];
                 piece.end > std::max(time, piece.start) && !IsIn(piece.cause, unseen_)) {
        return &piece;
      } else {
        if (watcher_) watcher_(piece);
        ++next_;
      }
    }
  }

 private:
  struct Unread {
    int64_t from;
    int64_t to;
    size_t block;
  };

  void Read(int64_t time) {
    const Unread unread = unread_.back();
    unread_.pop_back();
    if (unread.to < time && !watcher_) return;
    pieces_.erase(pieces_.begin(), pieces_.begin() + static_cast<ptrdiff_t>(next_));
    next_ = 0;
    convert_(unread.block, pieces_);
    Sort();
  }

  void Sort() {
    const auto by_start = [](const Piece& a, const Piece& b) { return a.start < b.start; };
    if (!std::is_sorted(pieces_.begin(), pieces_.end(), by_start)) {
      std::stable_sort(pieces_.begin(), pieces_.end(), by_start);
    }
  }

  Convert convert_;
  std::function<void(const Piece&)> watcher_;
  CauseSet unseen_ = 0;
  std::vector<Unread> unread_;  // the earliest last
  std::vector<Piece> pieces_;
  size_t next_ = 0;
};

}  // namespace tracerd
