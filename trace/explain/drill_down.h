// Reads a few stretches of a trace again, to say what happened in them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/explain/loader_work.h"
#include "trace/job/job.h"

namespace tracerd::explain {

struct Stretches {
  const job::RankProfile* profile = nullptr;
  std::string tid;                       // of a request; empty for steps
  std::vector<job::Interval> intervals;  // in order, and apart
  bool is_host_alone = false;            // what the GPU did meanwhile is left out
};

// How many of many like steps to read. A snapshot's are cheap, as they lack their ops, and its few
// samples name a line only over many of them.
size_t MostStepsToRead(const job::RankProfile& profile);

// Where most of the time went that slow stretches took beyond usual ones.
struct Extra {
  job::Cause cause = job::Cause::kPython;
  int64_t time = 0;  // of that cause, in the mean stretch
  std::string text;  // such as "in augment, train.py:21"
  job::Place place;
  int64_t time_there = 0;  // the part of `time` at that place
  std::vector<std::string> evidence;
  std::string advice;
  // The usual ops took longer in forward and backward alike, as they do with a larger input.
  bool is_more_work = false;
  // For each phase: how many times as long its ops took. 0 if the usual stretches have none.
  std::array<double, job::kPhaseNames.size()> growth{};
  bool is_branch = false;      // `place` is a call that only the slow stretches make, and runs ops
  bool may_be_chance = false;  // too few samples fell in the slow stretches to be sure of `place`
  bool lacks_line = false;     // which samples would give
  bool is_elsewhere = false;   // another thread ran the collection
};

Extra FindExtra(const Stretches& slow, const Stretches& usual, job::CauseSet ignored);

// The function that the trace's Python calls show for most of the rank's time of that cause, with
// its share of that time.
std::optional<std::pair<job::Place, double>> FindFunction(const job::RankProfile& profile,
                                                          job::Cause cause);

// The outermost of the user's lines that has most of `extra` in those stretches, and next to no
// time in the other steps. Empty if samples show none.
job::Place FindBranch(const Stretches& stretches, int64_t extra);

LoaderWork FindLoaderWork(const Stretches& steps);

// The tensors that one line allocated on one device, and that were alive at each of some times.
struct LiveMemory {
  std::string device;
  job::Place place;
  std::vector<int64_t> bytes;
  uint64_t blocks = 0;  // at the last
};

std::vector<LiveMemory> FindLiveMemory(const job::RankProfile& profile,
                                       const std::vector<int64_t>& times);

// A collective's name without its backend, and its line.
std::string NameOf(const job::RankProfile& profile, const job::Collective& collective);
job::Place PlaceOf(const job::RankProfile& profile, const job::Collective& collective);

// Advice for a finding that lacks its line.
std::string HowToLearnTheLine(const job::RankProfile& profile);

}  // namespace tracerd::explain
