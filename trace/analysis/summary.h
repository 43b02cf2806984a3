// Adds up where the time and the memory went.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/for_each.h"
#include "base/progress.h"
#include "trace/analysis/collectives.h"
#include "trace/analysis/memory.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

struct Totals {
  uint64_t count = 0;
  int64_t total = 0;
  int64_t self = 0;
  int64_t backward = 0;  // the part of `self` in a backward pass
  int64_t device = 0;    // of the work that it launched itself, not through an op inside it
  // Of a module, with its submodules. Of a user span, what it launched outside any op.
  int64_t device_total = 0;
  // The parts of a sampled line's `self`.
  int64_t running = 0;
  int64_t with_gil = 0;
  double flops = 0;
  RowMemory memory;

  Totals& operator+=(const Totals& other);
};

struct SummaryRow : RowLabel {
  Totals totals;
};

struct ProcessSummary {
  model::Process process;
  uint64_t events = 0;
  uint64_t steps = 0;
  uint64_t partial_steps = 0;
  std::string_view step_rule;
  int64_t median_step = 0;  // 0 if no step is whole
};

struct DeviceSummary {
  uint64_t events = 0;
  uint64_t with_launch = 0;
  uint64_t with_op = 0;
  uint64_t with_span = 0;  // and no op
  uint64_t with_only_launch = 0;
  uint64_t with_nothing = 0;
  uint64_t unfinished = 0;
  int64_t time = 0;
  int64_t kernel_time = 0;
  int64_t communication_time = 0;  // a part of kernel_time
  // Work that seems to start before its launch, which shows that the clocks disagree.
  uint64_t before_launch = 0;
  int64_t worst_lead = 0;
};

struct Summary {
  uint64_t events = 0;
  uint64_t lost = 0;
  uint64_t unfinished = 0;
  std::array<uint64_t, model::kEventKinds> by_kind{};
  std::vector<ProcessSummary> processes;
  DeviceSummary device;
  std::vector<MemoryUse> memory;
  std::vector<GroupProgress> collectives;
  // The largest first, by self time plus device time, which counts nothing twice.
  std::vector<SummaryRow> rows;
  // What belongs to no row, such as work launched outside any op, or ops with no line of the
  // user's.
  Totals unattributed;

  uint64_t Count(model::EventKind kind) const { return by_kind[static_cast<size_t>(kind)]; }
};

std::vector<std::string> SortNames();
// Puts the largest first, by the figure with that name.
void SortRows(Summary& summary, std::string_view by);

absl::StatusOr<Summary> Summarize(std::span<store::Trace> traces, GroupBy group_by,
                                  const Progress& progress = {},
                                  const ForEach& for_each = OneByOne);

}  // namespace tracerd::analysis
