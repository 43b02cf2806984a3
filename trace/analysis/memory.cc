#include "trace/analysis/memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <queue>

#include "trace/analysis/nesting.h"
#include "trace/model/args_json.h"

namespace tracerd::analysis {
namespace {

// No sum of these can overflow in a trace that fits a disk.
constexpr int64_t kMaxBytes = int64_t{1} << 44;

class Ledger {
 public:
  Ledger(int64_t start, int64_t end)
      : start_(start), stretch_((end - start) / int64_t{MemoryUse::kPoints} + 1) {}

  void Allocate(int64_t time, uint64_t address, int64_t bytes, Grouping::Row row) {
    Free(time, address, 0);  // its own free was dropped, if it is still there
    alive_[address] = {row, bytes};
    Change(row, bytes);
    rows_[row].allocated += bytes;
    if (use_.end_bytes > use_.peak.bytes) {
      use_.peak = {time, use_.end_bytes};
      ++peaks_;
    }
    Plot(time);
  }

  void Free(int64_t time, uint64_t address, int64_t bytes) {
    const auto block = alive_.find(address);
    if (block == alive_.end()) {
      use_.older_freed = std::min(use_.older_freed + bytes, model::kMaxTime);
      return;
    }
    Change(block->second.first, -block->second.second);
    alive_.erase(block);
    Plot(time);
  }

  void Count(const std::string& device, size_t index, MemoryCensus& census) const {
    for (const auto& [address, block] : alive_) {
      std::vector<MemoryCensus::Count>& counts = census.alive[{device, block.first}];
      counts.resize(census.times.size());
      counts[index].bytes += block.second;
      ++counts[index].blocks;
    }
  }

  MemoryUse Finish(std::vector<RowMemory>& totals) {
    for (Grouping::Row row = 0; row < rows_.size(); ++row) {
      Change(row, 0);
      totals[row].allocated += rows_[row].allocated;
      totals[row].at_peak += rows_[row].at_peak;
      totals[row].at_end += rows_[row].at_end;
    }
    return std::move(use_);
  }

 private:
  struct Row : RowMemory {
    uint64_t peaks_seen = 0;
  };

  // A row is unchanged since any peak that it has not seen, so a peak copies nothing.
  void Change(Grouping::Row index, int64_t bytes) {
    if (index >= rows_.size()) rows_.resize(index + 1);
    Row& row = rows_[index];
    if (std::exchange(row.peaks_seen, peaks_) != peaks_) row.at_peak = row.at_end;
    row.at_end += bytes;
    use_.end_bytes += bytes;
  }

  void Plot(int64_t time) {
    std::vector<MemoryUse::Point>& points = use_.timeline;
    if (points.empty() || (time - start_) / stretch_ > (points.back().time - start_) / stretch_) {
      points.push_back({time, use_.end_bytes});
    } else if (use_.end_bytes > points.back().bytes) {
      points.back() = {time, use_.end_bytes};
    }
  }

  int64_t start_;
  int64_t stretch_;
  absl::flat_hash_map<uint64_t, std::pair<Grouping::Row, int64_t>> alive_;
  std::vector<Row> rows_;
  uint64_t peaks_ = 0;
  MemoryUse use_;
};

struct Change {
  int64_t time;
  uint64_t address;
  int64_t bytes;
  Grouping::Row row;
  Ledger* ledger;
};

struct Thread {
  std::deque<size_t> blocks;
  std::deque<Change> changes;
};

}  // namespace

std::string DeviceOfMemory(std::string_view args) {
  const model::Args device(args);
  const model::Value type = device[model::Key::kDeviceType];
  if (type.integer() == 0) return "cpu";
  return fmt::format("{}:{}", type.integer() == 1 ? "cuda" : "type " + model::JsonOf(type),
                     model::JsonOf(device[model::Key::kDeviceId]));
}

std::string NameOfGpu(int64_t index) {
  return DeviceOfMemory(model::ArgsBuilder()
                            .Add(model::Key::kDeviceType, 1)
                            .Add(model::Key::kDeviceId, index)
                            .Take());
}

// Queues the changes of the thread's next block.
static void ReadNextBlock(store::Trace& trace, uint32_t process, Grouping& grouping,
                          std::map<std::string, Ledger>& ledgers, Thread& thread) {
  const model::EventBlock block = trace.ReadEvents(thread.blocks.front());
  thread.blocks.pop_front();
  const std::vector<Nesting> nesting = MeasureNesting(block, model::SetOf(model::EventKind::kOp));
  std::vector<Ledger*> by_args(block.args.size());
  for (size_t i = 0; i < nesting.size(); ++i) {
    const model::Event& event = block.events[i];
    if (event.kind != model::EventKind::kMemory) continue;
    Ledger*& ledger = by_args[event.args];
    if (ledger == nullptr) {
      const std::string device = DeviceOfMemory(block.args[event.args]);
      ledger = &ledgers.try_emplace(device, trace.info().start, trace.info().end).first->second;
    }
    const int64_t bytes = std::clamp(event.bytes(), -kMaxBytes, kMaxBytes);
    const auto row = bytes > 0 ? grouping.RowOfMemory(process, block, event, nesting[i].op) : 0;
    thread.changes.push_back({event.start, event.value, bytes, row, ledger});
  }
}

void FollowMemory(store::Trace& trace, uint32_t process, const std::vector<size_t>& blocks,
                  Grouping& grouping, std::vector<MemoryUse>& uses, std::vector<RowMemory>& rows,
                  MemoryCensus* census) {
  std::map<std::string, Ledger> ledgers;
  size_t counted = 0;
  const auto count_before = [&](int64_t time) {
    for (; census != nullptr && counted < census->times.size() && census->times[counted] < time;
         ++counted) {
      for (const auto& [device, ledger] : ledgers) ledger.Count(device, counted, *census);
    }
  };

  std::map<uint32_t, Thread> threads;
  for (const size_t block : blocks) threads[trace.blocks()[block].track].blocks.push_back(block);
  // A thread's next block is read only when its time has come, so few are in memory at once.
  using Turn = std::pair<int64_t, uint32_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  const auto queue = [&](uint32_t track, const Thread& thread) {
    if (!thread.changes.empty()) return turns.emplace(thread.changes.front().time, track);
    if (!thread.blocks.empty()) turns.emplace(trace.blocks()[thread.blocks.front()].from, track);
  };
  for (const auto& [track, thread] : threads) queue(track, thread);
  while (!turns.empty()) {
    const uint32_t track = turns.top().second;
    turns.pop();
    Thread& thread = threads[track];
    if (thread.changes.empty()) {
      ReadNextBlock(trace, process, grouping, ledgers, thread);
    } else {
      const Change& change = thread.changes.front();
      count_before(change.time);
      change.bytes > 0
          ? change.ledger->Allocate(change.time, change.address, change.bytes, change.row)
          : change.ledger->Free(change.time, change.address, -change.bytes);
      thread.changes.pop_front();
    }
    queue(track, thread);
  }

  count_before(INT64_MAX);
  rows.resize(grouping.labels().size());
  for (auto& [device, ledger] : ledgers) {
    MemoryUse& use = uses.emplace_back(ledger.Finish(rows));
    use.pid = trace.processes()[process].pid;
    use.device = device;
  }
}

}  // namespace tracerd::analysis
