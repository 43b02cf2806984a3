// The second pass: adds a runner's time up by step, cause and line.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <tuple>
#include <vector>

#include "trace/explain/job.h"
#include "trace/explain/lane.h"

namespace tracerd {

class Ledger {
 public:
  void Add(const Piece& piece, uint32_t kind) {
    const auto sort = static_cast<uint32_t>(piece.cause) << 8 | static_cast<uint32_t>(piece.phase);
    Sum& sum = sums_[{uint64_t{piece.name} << 32 | piece.line, kind << 16 | sort}];
    sum.time += piece.end - piece.start;
    sum.calls += piece.is_call ? 1 : 0;
  }

  // The largest first.
  std::vector<Account> Accounts(const Reader& reader) const;

 private:
  struct Sum {
    int64_t time = 0;
    uint64_t calls = 0;
  };

  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, Sum> sums_;
};

// Fills in the runner's times, accounts and use of the GPU.
void KeepAccounts(Runner& runner);

}  // namespace tracerd
