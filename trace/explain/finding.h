// One answer: what is wrong, what it costs, where, and what to try.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/job/job.h"

namespace tracerd::explain {

// Findings are ordered by this first, and then by cost.
enum class Urgency : uint8_t {
  kDeath,
  kHang,
  kGrowth,   // of memory, without bound
  kTrigger,  // what made the flight recorder take the snapshot
  kCost,
  kMinor,  // it takes little, is paid once, or is the model's own work
};

struct Finding {
  std::string kind;  // filled in from the table of finders, unless the finder names one
  std::string text;  // one sentence, without a full stop
  std::vector<std::string> evidence;  // a line each
  std::string advice;
  std::string doubt;  // why it may be wrong
  Urgency urgency = Urgency::kCost;

  // What fixing it could save of the time that was judged, for one rank.
  int64_t cost = 0;
  int64_t whole = 0;            // what `cost` is a share of, if that is not the judged time
  bool is_of_requests = false;  // `whole` is the sum of their latencies
  // How often it happened, and what it typically took.
  uint64_t count = 0;
  int64_t each = 0;
  int64_t bytes_per_step = 0;
  bool grows = false;  // it is about memory

  std::optional<int32_t> rank;  // none if it holds for every rank
  std::vector<int32_t> ranks;   // all that are at fault, if that is not just `rank`
  bool names_ranks = false;     // the text does
  std::optional<int64_t> pid;
  job::Place place;
  job::Place waits_at;  // if `place` is in the thread or process that it waits for
  std::string source;   // that line's text, if the file is at hand

  // Whose time `cost` is, and of which causes. If the finding `restates` it, as a straggler's does,
  // the findings about those causes give it up.
  const job::RankProfile* profile = nullptr;
  job::CauseSet causes = 0;
  bool restates = false;
  bool is_of_one_line = false;  // and not of all the time of those causes

  // Such a finding goes ahead of the verdict.
  bool IsFatal() const { return urgency <= Urgency::kHang; }
  bool IsAt(const job::Place& line) const { return line == place || line == waits_at; }
  // In order. None if no rank in particular is.
  std::vector<int32_t> RanksAtFault() const;
  bool Blames(const job::RankProfile& other) const;
  int64_t Whole() const { return whole != 0 || profile == nullptr ? whole : profile->judged_time; }
};

using Findings = std::vector<Finding>;

// A finding about that rank's time of those causes, which is its cost.
Finding FindingAbout(const job::RankProfile& profile, job::CauseSet causes);

}  // namespace tracerd::explain
