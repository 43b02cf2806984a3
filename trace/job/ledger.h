// The second pass: adds a rank's time up by step, cause and line.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <tuple>
#include <vector>

#include "trace/job/job.h"
#include "trace/job/lane.h"

namespace tracerd::job {

class Ledger {
 public:
  void Add(const Segment& segment, uint32_t kind) {
    const auto sort = static_cast<uint32_t>(segment.cause) << 8 |
                      (segment.sample != nullptr ? kIsSampled : 0) |
                      static_cast<uint32_t>(segment.phase);
    Sum& sum = sums_[{uint64_t{segment.name} << 32 | segment.line, kind << 16 | sort}];
    sum.time += segment.end - segment.start;
    sum.calls += segment.is_call ? 1 : 0;
  }

  // The largest first.
  std::vector<Account> Accounts(const Reader& reader) const;

 private:
  static constexpr uint32_t kIsSampled = 0x80;

  struct Sum {
    int64_t time = 0;
    uint64_t calls = 0;
  };

  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, Sum> sums_;
};

// Appends the segment, if a sample shows that it is outside ops and not torch's own work.
void AddGap(const RankProfile& profile, const Segment& segment, std::vector<SampledGap>& gaps);

// Fills in the rank's times, accounts and use of the GPU.
void KeepAccounts(RankProfile& profile);

}  // namespace tracerd::job
