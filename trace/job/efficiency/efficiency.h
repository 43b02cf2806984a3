// How well one rank's kernels and collectives use the hardware. Times are of all judged steps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/job/efficiency/peaks.h"
#include "trace/job/place.h"

namespace tracerd::job {

struct RankProfile;

// The kernels of one op, on one line, with one set of shapes.
struct OpWork {
  std::string name;
  Place place;
  std::string shapes;  // as JSON; empty if unknown
  model::Precision precision = model::Precision::kUnknown;
  uint64_t calls = 0;
  int64_t time = 0;
  // Each is 0 if the shapes do not say. The bytes are the least: each tensor is moved once.
  double flops = 0;
  double bytes = 0;
  int64_t in_plain_fp32 = 0;  // of its time
  int64_t unaligned = 0;      // likewise, in kernels whose sizes keep them from tensor cores

  double FlopsASecond() const { return time > 0 ? 1e9 * flops / static_cast<double>(time) : 0; }
  double BytesASecond() const { return time > 0 ? 1e9 * bytes / static_cast<double>(time) : 0; }
};

// Kernels in a row that one fused kernel could replace, by the line of their longest.
struct Fusible {
  std::string name;
  Place place;
  uint64_t runs = 0;
  uint64_t kernels = 0;
  int64_t time = 0;
  int64_t saving = 0;
};

// As nccl-tests defines it: the rate on each rank's link, whatever the group's size.
struct BusBandwidth {
  model::CollectiveKind kind = model::CollectiveKind::kUnknown;
  int64_t ranks = 0;
  uint64_t count = 0;
  double bytes = 0;  // over the link
  int64_t time = 0;
  bool may_hold_waits = false;  // as the other ranks' parts are unknown

  double BytesASecond() const { return time > 0 ? 1e9 * bytes / static_cast<double>(time) : 0; }
};

struct Efficiency {
  const RankProfile* profile = nullptr;
  Peaks peaks;
  // Each list has the largest first.
  std::vector<OpWork> ops;
  std::vector<Fusible> attention;
  std::vector<Fusible> chains;
  std::vector<BusBandwidth> collectives;
  // Those times are of the kernels that the steps launched. A GPU that is behind runs some of them
  // after the last step, so only this share of them took up judged time.
  double share_in_steps = 1;
  // Nothing unless most of the arithmetic has shapes. Recomputation counts as work.
  std::optional<double> flops;
  std::optional<double> utilisation;  // the least time for those, as a share of the judged time

  // An op's rates as shares of the peaks.
  std::optional<double> ShareOfFlops(const OpWork& op) const;
  std::optional<double> ShareOfBytes(const OpWork& op) const;
};

// What a user states in place of the table's. Each is 0 if not given.
struct StatedPeaks {
  double flops = 0;  // for every precision
  double bytes = 0;
};

Efficiency MeasureEfficiency(const RankProfile& profile, const StatedPeaks& stated);

}  // namespace tracerd::job
