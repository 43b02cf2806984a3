#include "trace/explain/critical_path.h"

#include <set>

#include "trace/job/ledger.h"
#include "trace/job/reader.h"
#include "trace/job/segments.h"
#include "trace/job/sweep.h"
#include "trace/model/args.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMaxWork = size_t{1} << 19;

// Walks back from the end, always to whatever finished last among what the present one waited for.
class PathFinder {
 public:
  PathFinder(const job::RankProfile& profile, const job::Step& step)
      : profile_(profile), reader_(*profile.reader), step_(step) {}

  std::optional<CriticalPath> Find() {
    if (profile_.gpu && !LoadWork()) return std::nullopt;
    path_.profile = &profile_;
    path_.step = &step_;
    const job::Segment* work = nullptr;
    for (const job::Segment& each : work_) {
      if (IsOwn(each) && each.end >= step_.end) work = &each;
    }
    path_.extent.end = now_ = work != nullptr ? work->end : step_.end;
    if (profile_.gpu) LoadWaits();
    while (now_ > step_.start && (work == nullptr || IsOwn(*work) || is_awaited_)) {
      work = work != nullptr ? LeaveWork(*work) : LeaveHost();
    }
    path_.extent.start = now_;
    std::reverse(path_.legs.begin(), path_.legs.end());
    job::Sweep sweep(profile_, profile_.tid, job::Sweep::Scope::kHost);
    for (const CriticalPath::Leg& leg : path_.legs) {
      if (!leg.track) sweep.Over(leg, [&](const job::Segment& segment) { Count(segment); });
    }
    path_.accounts = ledger_.Accounts(reader_);
    return std::move(path_);
  }

 private:
  struct Sync : job::Interval {
    std::string stream;  // empty if any
  };
  // A stream was told, at that time, to wait for an event of another.
  struct StreamWait {
    int64_t time;
    std::string stream;
    std::string awaited;  // empty if unknown
  };

  bool IsOwn(const job::Segment& work) const {
    return work.launch >= step_.start && work.launch < step_.end;
  }
  const std::string& StreamOf(const job::Segment& work) const {
    return reader_.trace().tracks()[work.track].tid;
  }

  // The GPU may be steps behind, so its blocks are read until one has only later steps' work.
  bool LoadWork() {
    const store::Trace& trace = reader_.trace();
    std::map<uint32_t, bool> is_past;
    std::vector<job::Segment> segments;
    for (const size_t block : reader_.trace().BlocksOf(profile_.process)) {
      const model::BlockInfo& info = trace.blocks()[block];
      if (reader_.trace().TrackOf(block).kind != model::TrackKind::kStream || info.to < step_.start)
        continue;
      if (is_past[info.track] && info.from >= step_.end) continue;
      segments.clear();
      job::CutStream(profile_, block, segments);
      const size_t before = work_.size();
      std::copy_if(segments.begin(), segments.end(), std::back_inserter(work_),
                   [&](const job::Segment& work) {
                     return work.end > step_.start && work.launch < step_.end &&
                            (work.launch != -model::kMaxTime || work.start < step_.end);
                   });
      is_past[info.track] = work_.size() == before && info.from >= step_.end;
      if (work_.size() > kMaxWork) return false;
    }
    std::stable_sort(work_.begin(), work_.end(),
                     [](const job::Segment& a, const job::Segment& b) { return a.end < b.end; });
    std::map<uint32_t, const job::Segment*> last;
    previous_.reserve(work_.size());
    for (const job::Segment& work : work_)
      previous_.push_back(std::exchange(last[work.track], &work));
    return true;
  }

  // CUPTI reports a poll as a wait, which only its call tells apart.
  std::set<uint64_t> FindPolls() const {
    store::Trace& trace = reader_.trace();
    std::set<uint64_t> polls;
    for (const size_t block : trace.BlocksOf(profile_.process)) {
      const model::BlockInfo& info = trace.blocks()[block];
      if (trace.TrackOf(block).kind != model::TrackKind::kCalls || info.to < step_.start ||
          info.from > step_.end) {
        continue;
      }
      for (const model::Event& call : trace.ReadEvents(block).events) {
        if (trace.MeaningOf(call).role == model::Role::kPoll) polls.insert(call.value);
      }
    }
    return polls;
  }

  void LoadWaits() {
    const std::set<uint64_t> polls = FindPolls();
    std::map<int64_t, std::string> synced_streams;  // by end
    for (const size_t block : reader_.trace().BlocksOf(profile_.process)) {
      if (model::RoleOfTrack(reader_.trace().TrackOf(block)) != model::Role::kSynchronize) continue;
      has_wait_records_ = true;
      const model::BlockInfo& info = reader_.trace().blocks()[block];
      if (info.to < step_.start || info.from > step_.end) continue;
      const model::EventBlock events = reader_.trace().ReadEvents(block);
      for (const model::Event& wait : events.events) {
        if (polls.contains(wait.value)) continue;
        const model::Meaning meaning = reader_.trace().MeaningOf(wait);
        const model::Args args(events.args[wait.args]);
        // A stream's track has its id as text.
        const auto id_of = [&](model::Key key) {
          const int64_t id = args[key].integer().value_or(-1);
          return id != -1 ? std::to_string(id) : "";
        };
        const std::string stream = id_of(model::Key::kStream);
        const std::string awaited = id_of(model::Key::kWaitOnStream);
        if (meaning.role == model::Role::kStreamWait) {
          stream_waits_.push_back({wait.start, stream, awaited});
        } else {
          synced_streams[wait.end] = meaning.Has(model::Meaning::kOfOneStream) ? stream : awaited;
        }
      }
    }
    std::sort(stream_waits_.begin(), stream_waits_.end(),
              [](const StreamWait& a, const StreamWait& b) { return a.time < b.time; });
    job::Sweep(profile_, profile_.tid, job::Sweep::Scope::kHost)
        .Over(step_, [&](const job::Segment& segment) {
          if (segment.cause != job::Cause::kSync) return;
          const auto record = synced_streams.lower_bound(segment.start);
          const bool is_known = record != synced_streams.end() && record->first <= segment.end;
          syncs_.push_back({{segment.start, segment.end}, is_known ? record->second : ""});
        });
  }

  // The last to end in (after, until] of the work that `wants` accepts.
  template <typename Predicate>
  const job::Segment* LastToEnd(int64_t after, int64_t until, Predicate wants) const {
    auto each = std::partition_point(work_.begin(), work_.end(),
                                     [&](const job::Segment& work) { return work.end <= until; });
    while (each != work_.begin() && (--each)->end > after) {
      if (wants(*each)) return &*each;
    }
    return nullptr;
  }

  // Back to the last call that really waited for the device, and returns what it waited for.
  const job::Segment* LeaveHost() {
    const job::Segment* awaited = nullptr;
    for (; awaited == nullptr && !syncs_.empty(); syncs_.pop_back()) {
      const Sync& sync = syncs_.back();
      awaited = LastToEnd(sync.start, std::min(sync.end, now_), [&](const job::Segment& work) {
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
  bool MayWaitFor(const job::Segment& work, const job::Segment* previous,
                  const job::Segment& other) const {
    constexpr int64_t kHandOver = 20'000;
    if (other.track == work.track || other.launch > work.launch) return false;
    if (!has_wait_records_) return work.start - other.end < kHandOver;
    const int64_t since = previous != nullptr ? previous->launch : -model::kMaxTime;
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
  const job::Segment* LeaveWork(const job::Segment& work) {
    const job::Segment* before = previous_[&work - work_.data()];
    if (before != nullptr && before->end <= work.launch) before = nullptr;
    const job::Segment* other = LastToEnd(
        before != nullptr ? before->end : work.launch, work.start, [&](const job::Segment& each) {
          return &each < &work && MayWaitFor(work, previous_[&work - work_.data()], each);
        });
    if (other != nullptr) before = other;

    const int64_t end = now_;
    job::Segment segment = work;
    const auto count_back_to = [&](int64_t time, job::Cause cause) {
      segment.cause = cause;
      segment.end = now_;
      segment.start = now_ = std::clamp(time, step_.start, now_);
      if (segment.start < segment.end) Count(segment);
      segment.is_call = false;
    };
    if (work.cause == job::Cause::kTransfer) {
      segment.phase = job::Phase::kCommunication;
      const auto same = std::partition_point(
          profile_.collectives.begin(), profile_.collectives.end(),
          [&](const job::Collective& collective) { return collective.start < work.start; });
      if (same != profile_.collectives.end() && same->start == work.start) {
        segment.name = same->name;
        count_back_to(work.start + same->wait, job::Cause::kTransfer);
        count_back_to(work.start, same->is_first ? job::Cause::kStartSkew : job::Cause::kPeerWait);
      }
    }
    count_back_to(work.start, work.cause);
    segment.name = segment.line = 0;
    segment.phase = job::Phase::kOther;
    count_back_to(
        before != nullptr ? before->end : work.launch,
        before != nullptr || work.WasHeldUp() ? job::Cause::kQueued : job::Cause::kLaunch);
    path_.legs.push_back({{now_, end}, work.track});
    return before;
  }

  void Count(job::Segment segment) {
    if (segment.cause == job::Cause::kPython) segment.phase = job::Phase::kOther;
    ledger_.Add(segment, 0);
    path_.causes[segment.cause] += segment.end - segment.start;
  }

  const job::RankProfile& profile_;
  job::Reader& reader_;
  const job::Step& step_;
  std::vector<job::Segment> work_;             // by end
  std::vector<const job::Segment*> previous_;  // on its stream, for each of them
  std::vector<Sync> syncs_;
  std::vector<StreamWait> stream_waits_;
  bool has_wait_records_ = false;
  // The host waited in this step for what is being followed, so even an earlier step's work counts.
  bool is_awaited_ = false;
  int64_t now_ = 0;
  job::Ledger ledger_;
  CriticalPath path_;
};

}  // namespace

std::optional<CriticalPath> FindCriticalPath(const job::RankProfile& profile,
                                             const job::Step& step) {
  return PathFinder(profile, step).Find();
}

}  // namespace tracerd::explain
