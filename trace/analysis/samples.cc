#include "trace/analysis/samples.h"

#include <bit>
#include <cmath>

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/model/args.h"

namespace tracerd::analysis {
namespace {

constexpr int64_t kShortestPeriod = 100'000;
constexpr int64_t kLargestCount = int64_t{1} << 40;

Sample Decode(const store::Trace& trace, const model::Event& run, model::Args args) {
  const auto count = [&](model::Key key) {
    return std::clamp<int64_t>(args[key].integer().value_or(0), 0, kLargestCount);
  };
  const bool is_running = trace.MeaningOf(run).role == model::Role::kRunning;
  return {
      {run.start, run.end},
      run.stack,
      static_cast<uint32_t>(std::clamp<uint64_t>(
          std::min<uint64_t>(run.value, (run.end - run.start) / kShortestPeriod), 1, UINT32_MAX)),
      is_running ? model::Wait::kNone : model::WaitNamed(args[model::Key::kWaitsFor].text()),
      run.Has(model::Event::kHoldsGil),
      count(model::Key::kCoreWait) * 1000,
      count(model::Key::kPageFaults),
      count(model::Key::kRunTime) * 1000};
}

// The kernel counts a wait when it ends. What does not fit into that sample's time lay before it,
// in samples that found the thread runnable.
void SpreadCoreWaits(std::vector<Sample>& runs) {
  int64_t left = 0;
  for (size_t i = runs.size(); i-- > 0;) {
    Sample& sample = runs[i];
    const bool can_go_back = i > 0 && runs[i - 1].is_running() && runs[i - 1].end == sample.start;
    const int64_t room = sample.length() - (can_go_back ? sample.run_time : 0);
    left = std::min(left + sample.core_wait, model::kMaxTime);
    sample.core_wait = std::clamp<int64_t>(room, 0, left);
    left = can_go_back ? left - sample.core_wait : 0;
  }
}

}  // namespace

int64_t Sample::OwnTimeIn(std::span<const model::Interval> intervals) const {
  return Scaled(Overlap(intervals, *this), 1 - Ratio(core_wait, length()));
}

SampledThreads ReadSamples(store::Trace& trace, uint32_t process) {
  SampledThreads threads;
  std::map<std::string, std::vector<Sample>> runs;
  for (const size_t index : trace.BlocksOf(process)) {
    const model::Track& track = trace.TrackOf(index);
    if (track.kind != model::TrackKind::kSamples) continue;
    threads.try_emplace(track.tid, SampledThread{trace.blocks()[index].track, {}});
    const model::EventBlock block = trace.ReadEvents(index);
    std::vector<Sample>& own = runs[track.tid];
    for (const model::Event& run : block.events) {
      if (run.kind == model::EventKind::kSample && run.end > run.start)
        own.push_back(Decode(trace, run, model::Args(block.args[run.args])));
    }
  }
  for (auto& [tid, own] : runs) {
    std::ranges::stable_sort(own, {}, &Sample::start);
    SpreadCoreWaits(own);
    std::vector<Sample>& samples = threads[tid].samples;
    for (const Sample& each : own) {
      if (samples.empty() || samples.back().end <= each.start) samples.push_back(each);
    }
  }
  return threads;
}

int64_t CoreWaitIn(std::span<const Sample> samples, model::Interval interval) {
  int64_t wait = 0;
  for (auto each = std::ranges::upper_bound(samples, interval.start, {}, &Sample::end);
       each != samples.end() && each->start < interval.end; ++each) {
    const int64_t shared =
        std::min(each->end, interval.end) - std::max(each->start, interval.start);
    wait += Scaled(shared, Ratio(each->core_wait, each->length()));
  }
  return wait;
}

std::vector<Reading> ReadCounter(store::Trace& trace, uint32_t process, model::Role role,
                                 model::Interval within) {
  constexpr double kLargestReading = 1e18;
  std::vector<Reading> readings;
  for (const size_t block : trace.BlocksOf(process)) {
    if (trace.TrackOf(block).kind != model::TrackKind::kCounters) continue;
    for (const model::Event& event : trace.ReadEvents(block).events) {
      const auto value = std::bit_cast<double>(event.value);
      if (event.kind == model::EventKind::kCounter && trace.MeaningOf(event).role == role &&
          event.start >= within.start && event.start <= within.end && value >= 0 &&
          value < kLargestReading) {
        readings.push_back({event.start, value});
      }
    }
  }
  std::ranges::stable_sort(readings, {}, &Reading::time);
  return readings;
}

std::optional<double> MeanOf(std::span<const Reading> readings) {
  double sum = 0;
  for (const Reading& reading : readings) sum += reading.value;
  return readings.empty() ? std::nullopt
                          : std::optional(sum / static_cast<double>(readings.size()));
}

}  // namespace tracerd::analysis
