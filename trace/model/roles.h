// What an event stands for. roles.cc holds the one table that knows the names which torch, CUDA and
// the collective libraries give to things. Analyses ask for a Meaning, and never look into a name.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/event.h"
#include "trace/model/metadata.h"

namespace tracerd::model {

enum class Role : uint8_t {
  kNone,
  // Ops and spans.
  kStep,  // lasts for one step, as torch.profiler's ProfilerStep#N does
  kLoaderWait,
  kOptimizer,
  kZeroGrad,
  kBackward,
  kCompile,
  kEvaluation,
  kCheckpoint,
  kCollectiveCall,  // enqueues one
  kCollectiveWait,
  kCollective,  // the transfer itself: a kernel, or a span that lasts until it is complete
  kView,
  kReshape,  // a view if it can be, and else a clone
  kClone,
  kLayout,  // an op or a kernel that only rearranges a tensor
  kCopy,    // an op, a CUDA call or the device's work
  kGraphNode,
  kGarbageCollection,
  kProfiler,  // the profiler's own work
  // CUDA calls, and the records of what they waited for.
  kSynchronize,
  kPoll,
  kGraphLaunch,
  kStreamWait,  // one stream waits for another, and the host goes on
  // Instants, samples and counters.
  kException,
  kRunning,
  kBlocked,
  kGpuClock,
  kGpuThrottleReasons,
  kGpuSmActivity,
  kGpuTensorActivity,
  kGpuMemoryActivity,
  kGpuFault,
  kKernelStatistics,  // stands for one kernel's runs in one step
  kGraphBreak,
  kGuardFailure,  // why torch.compile compiles a function again
  kResidentMemory,
  kMemoryLimit,
  kCpuUse,
  kCpuQuota,
  kCpuThrottling,
  kUsableCores,
  kUseOfCores,  // by all processes, of those that this one may run on
  kActiveThreads,
  // See model/serving.h.
  kRequest,
  kTurn,
  kBatch,
};
inline constexpr size_t kRoles = static_cast<size_t>(Role::kBatch) + 1;

inline constexpr std::string_view kKernelStatisticsCategory = "kernel_statistics";

// As SQL shows it and a job states it. Empty for kNone.
std::string_view RoleName(Role role);
std::optional<Role> RoleNamed(std::string_view name);

enum class CollectiveKind : uint8_t {
  kUnknown,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kBarrier,
  kSendRecv,
  kSend,
  kRecv,
  kReduce,
  kGather,
  kScatter,
};
// Such as "all_reduce". Empty for kUnknown.
std::string_view CollectiveName(CollectiveKind kind);
// From any library's spelling.
CollectiveKind CollectiveNamed(std::string_view name);
// Whether a call's stated name says that it only waits for an earlier one.
bool NamesCollectiveWait(std::string_view name);
// Not every rank of the group takes part in these.
constexpr bool IsPointToPoint(CollectiveKind kind) {
  return kind == CollectiveKind::kSend || kind == CollectiveKind::kRecv;
}

// Unlike a broadcast, whose root may be done before the others come.
constexpr bool NeedsEveryRank(CollectiveKind kind) {
  using enum CollectiveKind;
  return kind == kAllReduce || kind == kAllGather || kind == kReduceScatter || kind == kBarrier;
}

enum class Backend : uint8_t {
  kUnknown,
  kNccl,
  kGloo,
  kMpi,
  kUcc,
  kXccl,
  kHccl,
  kNvshmem,
  kDeepEp,
  kCustom,  // a hand-written kernel, such as a one-shot all-reduce
};
std::string_view BackendName(Backend backend);
Backend BackendNamed(std::string_view name);
// The others transfer on the host.
constexpr bool LaunchesKernels(Backend backend) {
  return backend != Backend::kGloo && backend != Backend::kMpi;
}

// Of one element of a tensor, by torch's name for its type.
std::optional<int64_t> BytesOfType(std::string_view type);

// As a GPU's peaks are stated.
enum class Precision : uint8_t { kUnknown, kFp64, kFp32, kTf32, kHalf, kFp8 };
inline constexpr std::array<std::string_view, 6> kPrecisionNames = {"",     "fp64",   "fp32",
                                                                    "tf32", "16-bit", "8-bit"};
Precision PrecisionOfType(std::string_view type);

// How an op's floating-point operations follow from its inputs.
enum class Formula : uint8_t {
  kNone,
  kZero,  // the ops inside it run on fake tensors
  kMatrixProduct,
  kAddedMatrixProduct,
  kConvolution,
  kConvolutionBackward,
  kAttention,
  kAttentionBackward,
};

struct Meaning {
  // Matrix products, convolutions, attention and compiled graphs: the work that a model is for.
  static constexpr uint32_t kArithmetic = 1U << 0;
  static constexpr uint32_t kConvolution = 1U << 1;
  static constexpr uint32_t kEmbedding = 1U << 2;  // its second input holds the tokens
  static constexpr uint32_t kTrivial = 1U << 3;    // does next to nothing
  // A compilation that is known to be the first of its code, or known not to be.
  static constexpr uint32_t kFirstTime = 1U << 4;
  static constexpr uint32_t kAgain = 1U << 5;
  static constexpr uint32_t kPageable = 1U << 6;     // a copy from or to pageable memory
  static constexpr uint32_t kOfOneStream = 1U << 7;  // a wait for a stream, and not for an event
  // Named like an evaluation, a checkpoint or a compilation, during which a job takes no steps.
  static constexpr uint32_t kSideWork = 1U << 8;
  // The agent's own span of a collective call, which has the group, the number and the line.
  static constexpr uint32_t kOwnCall = 1U << 9;
  static constexpr uint32_t kBlocking = 1U << 10;  // a CUDA call that returns when its copy is done
  static constexpr uint32_t kChecksForNan = 1U << 11;
  static constexpr uint32_t kCompiledRegion = 1U << 12;  // one call of code that Dynamo compiled
  static constexpr uint32_t kAdds = 1U << 13;
  static constexpr uint32_t kSoftmax = 1U << 14;
  static constexpr uint32_t kBatchedProduct = 1U << 15;
  // Kernels. The first two are matrix products or convolutions in fp32, without tensor cores or
  // with them.
  static constexpr uint32_t kPlainFp32 = 1U << 16;
  static constexpr uint32_t kTf32 = 1U << 17;
  static constexpr uint32_t kUnaligned = 1U << 18;  // a library's fallback for awkward sizes
  static constexpr uint32_t kFusible = 1U << 19;    // torch's elementwise or normalising kernels
  // The backward op that puts a leaf's gradient into its `.grad`.
  static constexpr uint32_t kStoresGradient = 1U << 20;

  Role role = Role::kNone;
  CollectiveKind collective = CollectiveKind::kUnknown;
  Backend backend = Backend::kUnknown;
  Formula formula = Formula::kNone;
  uint32_t traits = 0;

  bool Has(uint32_t trait) const { return (traits & trait) != 0; }
  template <typename... Roles>
  bool Is(Roles... roles) const {
    return ((role == roles) || ...);
  }
};

// Of every event on a track of that category, or kNone.
Role RoleOfTrack(const Track& track);
// Whether it is imported, and has a category that no analysis reads or knows to repeat another.
bool HasUnknownCategory(const Track& track);

inline constexpr std::string_view kProfilerStepPrefix = "ProfilerStep#";
inline constexpr std::string_view kOwnCallPrefix = "collective: ";
inline constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";

// The number in the name of a span whose role is kStep, if it has one.
std::optional<int64_t> NumberOfStep(std::string_view name);
// Without the prefix of the autograd engine or of a collective's span.
std::string_view PlainName(std::string_view name);
// The node that an op of that name stands for, if its role is kGraphNode.
std::optional<std::string_view> GraphNodeOf(std::string_view name);

// What follows the prefix in the name of an instant whose role is kGraphBreak or kGuardFailure.
std::string_view CompilerReasonOf(std::string_view name);

// Whether an exception of that name says that a backend gave up waiting.
bool NamesTimeout(std::string_view exception);

// The meanings of one trace's names. Each is looked up in the table once.
class Meanings {
 public:
  // What a job stated about its own ops, spans and counters comes before the table.
  void Declare(const std::map<std::string, Declaration>& declared);

  Meaning Of(EventKind kind, StringId name, const std::string& text) {
    const size_t slot = size_t{name} * kSorts + SortOf(kind);
    if (slot < known_.size() && known_[slot].is_set) [[likely]] {
      return known_[slot].meaning;
    }
    return Learn(slot, kind, text);
  }

 private:
  // A name can mean one thing for each of these: the host's spans, its calls, the device's work,
  // and everything else.
  static constexpr size_t kSorts = 4;
  static constexpr size_t SortOf(EventKind kind) {
    return IsHostSpan(kind) ? 0 : IsCall(kind) ? 1 : IsDeviceWork(kind) ? 2 : 3;
  }
  struct Slot {
    Meaning meaning;
    bool is_set = false;
  };

  Meaning Learn(size_t slot, EventKind kind, const std::string& text);

  std::map<std::string, Role, std::less<>> declared_;
  std::vector<Slot> known_;
};

}  // namespace tracerd::model
