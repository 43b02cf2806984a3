// Adds the time outside ops up by line, and says what the thread did there.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/analysis/samples.h"
#include "trace/job/job.h"

namespace tracerd::explain {

// Such as "sleeping" or "waiting on a socket".
std::string_view DescribeWait(model::Wait wait);

// One call that the loop makes, with all that runs under it.
struct BusyLine {
  model::FrameId call_site = 0;
  // The line under the call that took most, if it took a third, or else the call's.
  job::Place place;
  int64_t time = 0;
  std::vector<job::Interval> intervals;  // in order
  std::array<int64_t, model::kWaitNames.size()> by_wait{};
  int64_t in_native_code = 0;                         // running without the GIL
  std::vector<std::pair<job::Place, int64_t>> lines;  // the largest first
  model::FrameId stack = 0;                           // the commonest at `place`
  bool saves = false;                                 // a checkpoint

  // Scales its times down, so that `time` is at most that.
  void Limit(int64_t most);
  model::Wait wait() const;
  // Whether it is a server's wait for its next request.
  bool IsIdle(const job::RankProfile& profile) const;
  // In a job whose ops are unknown, such as JAX's, this is what they look like.
  bool LooksLikeOps(const job::RankProfile& profile) const;
  // Such as "sleeping" or "computing in Python".
  std::string Activity() const;
  // Such as "waiting on a socket in log_metrics, train.py:56".
  std::string Describe() const;
  std::vector<std::string> Evidence(const job::RankProfile& profile) const;
  std::string Advice() const;
};

// The largest first. Waits for the GIL, and imports, are left out.
std::vector<BusyLine> FindBusyLines(const job::RankProfile& profile,
                                    std::span<const job::SampledGap> gaps);

// What another thread or a child process did while the step's thread waited.
struct OtherWork {
  std::string who;  // such as "thread 4121"
  job::Place place;
  int64_t time = 0;
};

// Who held the GIL for most of that time.
std::optional<OtherWork> FindGilHolder(const job::RankProfile& profile,
                                       std::span<const job::Interval> waits);
// Who was at work for most of it, and on which line.
std::optional<OtherWork> FindAwaitedWork(const job::RankProfile& profile,
                                         std::span<const job::Interval> waits);

// The step's thread's samples. They live as long as the pointer.
std::shared_ptr<const std::vector<analysis::Sample>> OwnSamples(const job::RankProfile& profile);

// Fewer may have fallen on any line, unless ops bound their time.
inline constexpr int64_t kFewestSamples = 3;

// The mean time between them, or 0.
int64_t PeriodOf(const job::RankProfile& profile);

// Of the judged time, how much has a sample that `wants` accepts.
template <typename Predicate>
int64_t SampledTime(const job::RankProfile& profile, Predicate wants) {
  const std::vector<job::Interval> judged = profile.JudgedIntervals();
  const auto samples = OwnSamples(profile);
  int64_t time = 0;
  for (const analysis::Sample& sample : *samples)
    time += wants(sample) ? sample.OwnTimeIn(judged) : 0;
  return time;
}

}  // namespace tracerd::explain
