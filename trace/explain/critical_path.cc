#include "trace/explain/critical_path.h"

#include "trace/explain/ledger.h"
#include "trace/explain/pieces.h"
#include "trace/explain/reader.h"
#include "trace/explain/sweep.h"
#include "trace/model/args.h"

namespace tracerd {
namespace {

constexpr size_t kMaxWork = size_t{1} << 19;

// Walks back from the end, always to whatever finished last among what the present one waited for.
class PathFinder {
 public:
  PathFinder(const Runner& runner, const Step& step)
      : runner_(runner), reader_(*runner.reader), step_(step) {}

  std::optional<CriticalPath> Find() {
    if (runner_.gpu && !LoadWork()) return std::nullopt;
    path_.runner = &runner_;
    path_.step = &step_;
    const Piece* work = nullptr;
    for (const Piece& each : work_) {
      if (IsOwn(each) && each.end > step_.end) work = &each;
    }
    path_.extent.end = now_ = work != nullptr ? work->end : step_.end;
    if (runner_.gpu) LoadWaits();
    while (now_ > step_.start && (work == nullptr || IsOwn(*work) || is_awaited_)) {
      work = work != nullptr ? LeaveWork(*work) : LeaveHost();
    }
    path_.extent.start = now_;
    std::reverse(path_.legs.begin(), path_.legs.end());
    Sweep sweep(runner_, runner_.tid, Sweep::Scope::kHost);
    for (const CriticalPath::Leg& leg : path_.legs) {
      if (!leg.track) sweep.Over(leg, [&](const Piece& piece) { Count(piece); });
    }
    path_.accounts = ledger_.Accounts(reader_);
    return std::move(path_);
  }

 private:
  struct Sync : Interval {
    std::string stream;  // empty if any
  };
  // A stream was told, at that time, to wait for an event of another.
  struct StreamWait {
    int64_t time;
    std::string stream;
    std::string awaited;  // empty if unknown
  };

  bool IsOwn(const Piece& work) const {
    return work.launch >= step_.start && work.launch < step_.end;
  }
  const std::string& StreamOf(const Piece& work) const {
    return reader_.trace().tracks()[work.track].tid;
  }

  // The GPU may be steps behind, so its blocks are read until one has only later steps' work.
  bool LoadWork() {
    const Trace& trace = reader_.trace();
    std::map<uint32_t, bool> is_past;
    std::vector<Piece> pieces;
    for (const size_t block : reader_.BlocksOf(runner_.process)) {
      const BlockInfo& info = trace.blocks()[block];
      if (reader_.TrackOf(block).kind != TrackKind::kStream || info.to < step_.start) continue;
      if (is_past[info.track] && info.from >= step_.end) continue;
      pieces.clear();
      CutStream(runner_, block, pieces);
      const size_t before = work_.size();
      std::copy_if(pieces.begin(), pieces.end(), std::back_inserter(work_), [&](const Piece& work) {
        return work.end > step_.start && work.launch < step_.end &&
               (work.launch != -kMaxTime || work.start < step_.end);
      });
      is_past[info.track] = work_.size() == before && info.from >= step_.end;
      if (work_.size() > kMaxWork) return false;
    }
    std::stable_sort(work_.begin(), work_.end(),
                     [](const Piece& a, const Piece& b) { return a.end < b.end; });
    std::map<uint32_t, const Piece*> last;
    previous_.reserve(work_.size());
    for (const Piece& work : work_) previous_.push_back(std::exchange(last[work.track], &work));
    return true;
  }

  void LoadWaits() {
    std::map<int64_t, std::string> synced_streams;  // by end
    for (const size_t block : reader_.BlocksOf(runner_.process)) {
      if (reader_.TrackOf(block).category != "cuda_sync") continue;
      has_wait_records_ = true;
      const BlockInfo& info = reader_.trace().blocks()[block];
      if (info.to < step_.start || info.from > step_.end) continue;
      const EventBlock events = reader_.trace().ReadEvents(block);
      for (const Event& wait : events.events) {
        const std::string& name = reader_.trace().strings()[wait.name];
        const std::string stream(FindArg(events.args[wait.args], "stream"));
        std::string awaited(FindArg(events.args[wait.args], "wait_on_stream"));
        if (awaited == "-1") awaited.clear();
        if (name == "Stream Wait Event") {
          stream_waits_.push_back({wait.start, stream, awaited});
        } else {
          synced_streams[wait.end] = name == "Stream Sync" ? stream : awaited;
        }
      }
    }
    std::sort(stream_waits_.begin(), stream_waits_.end(),
              [](const StreamWait& a, const StreamWait& b) { return a.time < b.time; });
    Sweep(runner_, runner_.tid, Sweep::Scope::kHost).Over(step_, [&](const Piece& piece) {
      if (piece.cause != Cause::kSync) return;
      const auto record = synced_streams.lower_bound(piece.start);
      const bool is_known = record != synced_streams.end() && record->first <= piece.end;
      syncs_.push_back({{piece.start, piece.end}, is_known ? record->second : ""});
    });
  }

  // The last to end in (after, until] of the work that `wants` accepts.
  template <typename Predicate>
  const Piece* LastToEnd(int64_t after, int64_t until, Predicate wants) const {
    auto each = std::partition_point(work_.begin(), work_.end(),
                                     [&](const Piece& work) { return work.end <= until; });
    while (each != work_.begin() && (--each)->end > after) {
      if (wants(*each)) return &*each;
    }
    return nullptr;
  }

  // Back to the last call that really waited for the device, and returns what it waited for.
  const Piece* LeaveHost() {
    const Piece* awaited = nullptr;
    for (; awaited == nullptr && !syncs_.empty(); syncs_.pop_back()) {
      const Sync& sync = syncs_.back();
      awaited = LastToEnd(sync.start, std::min(sync.end, now_), [&](const Piece& work) {
        return work.launch <= sync.end && (sync.stream.empty() || sync.stream == StreamOf(work));
      });
    }
    is_awaited_ = awaited != nullptr;
    const int64_t from = is_awaited_ ? awaited->end : step_.start;
    path_.legs.push_back({{from, now_}, std::nullopt});
    now_ = from;
    return awaited;
  }

  // Without records of the waits, work that starts just as another stream's ends waited for it.
  bool MayWaitFor(const Piece& work, const Piece* previous, const Piece& other) const {
    constexpr int64_t kHandOver = 20'000;
    if (other.track == work.track || other.launch > work.launch) return false;
    if (!has_wait_records_) return work.start - other.end < kHandOver;
    const int64_t since = previous != nullptr ? previous->launch : -kMaxTime;
    auto wait = std::partition_point(stream_waits_.begin(), stream_waits_.end(),
                                     [&](const StreamWait& each) { return each.time < since; });
    for (; wait != stream_waits_.end() && wait->time <= work.launch; ++wait) {
      if (wait->stream == StreamOf(work) && other.launch <= wait->time &&
          (wait->awaited.empty() || wait->awaited == StreamOf(other))) {
        return true;
      }
    }
    return false;
  }

  // Counts the work and the gap before it, and returns what it waited for, or null for its launch.
  const Piece* LeaveWork(const Piece& work) {
    const Piece* before = previous_[&work - work_.data()];
    if (before != nullptr && before->end <= work.launch) before = nullptr;
    const Piece* other = LastToEnd(
        before != nullptr ? before->end : work.launch, work.start, [&](const Piece& each) {
          return &each < &work && MayWaitFor(work, previous_[&work - work_.data()], each);
        });
    if (other != nullptr) before = other;

    const int64_t end = now_;
    Piece piece = work;
    const auto count_back_to = [&](int64_t time, Cause cause) {
      piece.cause = cause;
      piece.end = now_;
      piece.start = now_ = std::clamp(time, step_.start, now_);
      if (piece.start < piece.end) Count(piece);
      piece.is_call = false;
    };
    if (work.cause == Cause::kTransfer) {
      piece.phase = Phase::kCommunication;
      const auto same = std::partition_point(
          runner_.collectives.begin(), runner_.collectives.end(),
          [&](const Collective& collective) { return collective.start < work.start; });
      if (same != runner_.collectives.end() && same->start == work.start) {
        piece.name = same->name;
        count_back_to(work.start + same->wait, Cause::kTransfer);
        count_back_to(work.start, same->is_first ? Cause::kStartSkew : Cause::kPeerWait);
      }
    }
    count_back_to(work.start, work.cause);
    piece.name = piece.line = 0;
    piece.phase = Phase::kOther;
    count_back_to(before != nullptr ? before->end : work.launch,
                  before != nullptr ? Cause::kQueued : Cause::kLaunch);
    path_.legs.push_back({{now_, end}, work.track});
    return before;
  }

  void Count(Piece piece) {
    if (piece.cause == Cause::kPython) piece.phase = Phase::kOther;
    ledger_.Add(piece, 0);
    path_.causes[piece.cause] += piece.end - piece.start;
  }

  const Runner& runner_;
  Reader& reader_;
  const Step& step_;
  std::vector<Piece> work_;             // by end
  std::vector<const Piece*> previous_;  // on its stream, for each of them
  std::vector<Sync> syncs_;
  std::vector<StreamWait> stream_waits_;
  bool has_wait_records_ = false;
  // The host waited in this step for what is being followed, so even an earlier step's work counts.
  bool is_awaited_ = false;
  int64_t now_ = 0;
  Ledger ledger_;
  CriticalPath path_;
};

}  // namespace

std::optional<CriticalPath> FindCriticalPath(const Runner& runner, const Step& step) {
  return PathFinder(runner, step).Find();
}

}  // namespace tracerd
