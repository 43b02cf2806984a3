// What is known about a job once its traces have been read. Findings are drawn from it.
//
// It grows with the number of steps, samples and distinct lines, and not with the number of ops.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/analysis/outliers.h"
#include "trace/analysis/steps.h"
#include "trace/job/cause.h"
#include "trace/job/efficiency/efficiency.h"
#include "trace/job/place.h"
#include "trace/model/thread_states.h"
#include "trace/store/trace.h"

namespace tracerd::job {

class Reader;
struct Server;

using model::Interval;

struct Step : analysis::StepRange {
  uint32_t kind = 0;  // in StepModel::kinds
  // It is warm-up, or partial, and enters no figure.
  bool is_left_out = false;
  // A flight recorder has the ops of only some steps.
  bool is_detailed = true;
  bool is_outlier = false;  // among those of its kind
  TimeByCause causes;
  TimeByPhase phases;
};

// Steps that do the same, such as training or decoding. The figures leave warm-up out.
struct StepKind {
  std::string name;
  bool trains = false;
  bool evaluates = false;
  uint64_t steps = 0;
  int64_t time = 0;
  int64_t median = 0;
  int64_t p95 = 0;
  int64_t longest = 0;
  TimeByPhase phases;  // of the mean step
};

// The time that one cause took at one place.
struct Account {
  Cause cause = Cause::kPython;
  Phase phase = Phase::kOther;
  uint32_t kind = 0;       // of step
  std::string name;        // of the outermost op, or of a kernel's op
  Place place;             // for time outside ops that no sample saw, that of the next op
  model::Meaning meaning;  // of the name
  int64_t time = 0;
  uint64_t calls = 0;
  bool is_sampled = false;

  bool IsArithmetic() const { return meaning.Has(model::Meaning::kArithmetic); }
};

// Time outside ops that is not torch's own work, with the stack that a sample gives it.
struct SampledGap : Interval {
  model::FrameId stack = 0;
  model::Wait wait = model::Wait::kNone;
  bool holds_gil = false;
};

// Gaps are alike if the same line follows them, and their lengths have the same order. For each
// sort, this has the last few samples that fell into one: how far in, from 0 to 1, and their index.
using LikeGaps = std::map<std::pair<model::FrameId, int>, std::vector<std::pair<double, size_t>>>;

// Why torch.compile broke a graph, or compiled again.
struct CompilerReason {
  std::string text;
  Place place;
  uint64_t count = 0;
};

struct Request : Interval {
  std::string name;
  std::string tid;
};

// Outermost user spans of one analysis::RequestFamily.
struct RequestKind {
  std::string name;
  uint64_t count = 0;
  int64_t p95 = 0;
  int64_t longest = 0;
  Request median;
  std::vector<Request> outliers;  // the slowest first
};

// One rank's part in a collective: a kernel, or gloo's span.
struct Collective : Interval {
  int64_t called = 0;
  int64_t began = 0;  // its own start; with gloo, `start` is its call's
  int64_t sequence = -1;
  int64_t bytes = 0;       // of its input, if known
  int64_t group_size = 0;  // likewise
  uint32_t group = 0;      // a hash of its name
  uint32_t name = 0;       // a StringId
  uint32_t line = 0;       // a FrameId
  model::CollectiveKind kind = model::CollectiveKind::kUnknown;
  bool is_kernel = false;
  // The rest is known if it was matched with other ranks' parts.
  bool is_matched = false;
  bool is_first = false;  // that the trace has of its group
  int64_t wait = 0;       // for the last rank
};

struct Compilation : Interval {
  bool is_again = false;
  Place place;
};

// Of the whole trace, from the first device event to the last. A process's GPUs are pooled.
struct GpuUse {
  // Why a stream was idle before an event.
  struct Idle {
    int64_t host_wait = 0;    // the event had not been launched
    int64_t kernel_wait = 0;  // it had, and the gap is under 30 us
    int64_t other = 0;
  };

  int64_t span = 0;
  int64_t busy = 0;
  int64_t compute = 0;
  int64_t communication = 0;
  int64_t overlap = 0;  // of those two
  // Sums of lengths, as `summary` has them: work that ran side by side counts twice.
  int64_t work_sum = 0;
  int64_t kernel_sum = 0;
  int64_t communication_sum = 0;
  uint64_t kernels = 0;
  int64_t median_kernel = 0;
  bool uses_graphs = false;
  bool has_launches = true;  // false with the source `kernels` alone
  std::map<std::pair<std::string, std::string>, Idle> streams;  // by device and stream
};

// NVML's readings of one GPU.
struct GpuClock {
  uint64_t readings = 0;
  uint64_t throttled = 0;
  uint64_t reasons = 0;  // NVML's bits
  double highest_mhz = 0;
  double throttled_mhz = 0;  // the sum over the throttled readings
};

// GPM's readings of a process's GPUs, in percent.
struct GpuActivity {
  struct Mean {
    double sum = 0;
    uint64_t readings = 0;

    void Add(double value) {
      sum += value;
      ++readings;
    }
    std::optional<double> value() const {
      return readings != 0 ? std::optional(sum / static_cast<double>(readings)) : std::nullopt;
    }
  };

  Mean sms;
  Mean tensor_cores;
  Mean memory;  // of its bandwidth
};

// By tid: when an optimizer did its own work, in order.
using Updates = std::map<std::string, std::vector<Interval>>;

// How a process's time divides into steps and requests.
struct StepModel {
  // Without `has_steps` there is one, which spans all that was recorded.
  bool has_steps = false;
  std::string_view rule_name;
  std::vector<Step> steps;
  std::vector<StepKind> kinds;  // the one with the most steps first
  std::vector<RequestKind> requests;
  Updates updates;
  bool trains = false;
  int64_t idle_time = 0;  // a server's, between its steps
  // Of the steps that are not left out.
  uint64_t judged_steps = 0;
  int64_t judged_time = 0;

  // The step that ran at that time, or null.
  const Step* StepAt(int64_t time) const;
  // The judged steps of that kind, but for the first of a kind that warms up later in the job.
  std::vector<const Step*> SettledSteps(uint32_t kind) const;
  // The judged steps' time, in as few intervals as hold it.
  std::vector<Interval> JudgedIntervals() const;
  // Whether that is at least `share` of the judged time.
  bool Matters(int64_t time, double share) const;
};

struct Communication {
  std::vector<Collective> collectives;  // in order of start
  bool has_more_collectives = false;    // than are kept
};

// What else the first pass saw.
struct Observations {
  int64_t recorded_from = 0;
  std::vector<Compilation> compilations;
  std::vector<CompilerReason> graph_breaks;
  std::vector<CompilerReason> failed_guards;
  // These three are of the steps that have ops, but for start-up.
  int64_t nan_check_time = 0;              // inside backward ops
  uint64_t compiled_graphs = 0;            // calls of them, in forward
  int64_t time_around_graphs = 0;          // in compiled code, and in none of its ops
  std::map<std::string, GpuClock> clocks;  // by name, such as "GPU 0"
  GpuActivity activity;
  // The median of an op that does next to nothing, which shows what instrumentation adds.
  int64_t trivial_op = 0;
  // By name: the median of each op that only makes a view, which no input makes longer.
  std::map<std::string, int64_t> views;
  uint64_t ops = 0;
  bool has_stacks = false;
  bool has_memory = false;
  bool has_samples = false;
  bool has_spans = false;  // or ops, or work on a GPU
  // Its spans are another profiler's, which does not say which of them are ops.
  bool is_foreign = false;
};

// Where the judged steps' time went. The second pass, KeepAccounts, fills it in.
struct Accounts {
  TimeByCause causes;
  std::vector<Account> accounts;  // the largest first
  std::vector<SampledGap> gaps;   // in order
  LikeGaps like_gaps;
  std::optional<GpuUse> gpu;  // the first pass leaves it empty, if there is a GPU

  // Of those causes, added up over kinds of step, the largest first.
  std::vector<Account> AccountsOf(CauseSet wanted) const;
};

// A process that runs steps: a rank, or a whole job of one process.
struct RankProfile : StepModel, Communication, Observations, Accounts {
  Reader* reader = nullptr;
  uint32_t process = 0;
  int64_t pid = 0;
  std::optional<int32_t> rank;
  std::string tid;         // of the thread that ends its steps
  bool is_digest = false;  // it has only its steps and its collectives
};

// Of all ranks together, in collectives that were matched across ranks.
struct CollectiveTotals {
  int64_t time = 0;
  int64_t wait = 0;
  int64_t first_wait = 0;  // the part of `wait` in each group's first collective
};

struct Job {
  std::vector<store::Trace*> traces;
  std::vector<RankProfile> profiles;  // by rank
  // Of every rank, if there are so many that only a few have profiles.
  std::vector<RankProfile> digests;
  CollectiveTotals collectives;
  Efficiency efficiency;  // of the rank that waits least
  // Null unless the job is to be judged by its requests.
  std::shared_ptr<const Server> server;
  // As in TraceInfo.
  std::string trigger;

  std::span<const RankProfile> AllRanks() const { return digests.empty() ? profiles : digests; }
};

}  // namespace tracerd::job
