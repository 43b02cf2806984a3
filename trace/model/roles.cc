#include "trace/model/roles.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <span>

#include "trace/model/code_roles.h"
#include "trace/model/library_range.h"
#include "trace/model/serving.h"

namespace tracerd::model {
namespace {

using enum Role;

constexpr std::array<std::string_view, kRoles> kRoleNames = {"",
                                                             "step",
                                                             "loader_wait",
                                                             "optimizer",
                                                             "zero_grad",
                                                             "backward",
                                                             "compile",
                                                             "evaluation",
                                                             "checkpoint",
                                                             "collective_call",
                                                             "collective_wait",
                                                             "collective",
                                                             "view",
                                                             "reshape",
                                                             "clone",
                                                             "layout",
                                                             "copy",
                                                             "graph_node",
                                                             "gc",
                                                             "profiler",
                                                             "synchronize",
                                                             "poll",
                                                             "graph_launch",
                                                             "stream_wait",
                                                             "exception",
                                                             "running",
                                                             "blocked",
                                                             "gpu_clock",
                                                             "gpu_throttle_reasons",
                                                             "gpu_sm_activity",
                                                             "gpu_tensor_activity",
                                                             "gpu_memory_activity",
                                                             "gpu_fault",
                                                             "kernel_statistics",
                                                             "graph_break",
                                                             "guard_failure",
                                                             "resident_memory",
                                                             "memory_limit",
                                                             "cpu_use",
                                                             "cpu_quota",
                                                             "cpu_throttling",
                                                             "usable_cores",
                                                             "use_of_cores",
                                                             "active_threads",
                                                             "request",
                                                             "turn",
                                                             "batch"};

// A name stands for the first of these that it holds, if case and underscores are ignored.
constexpr std::array<std::string_view, static_cast<size_t>(CollectiveKind::kScatter) + 1>
    kCollectiveNames = {"",          "all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                        "broadcast", "barrier",    "send_recv",  "send",           "recv",
                        "reduce",    "gather",     "scatter"};

constexpr std::array<std::string_view, static_cast<size_t>(Backend::kCustom) + 1> kBackendNames = {
    "", "nccl", "gloo", "mpi", "ucc", "xccl", "hccl", "nvshmem", "deep_ep", "custom"};

// A pattern is a whole name, unless it begins or ends with *. Patterns are separated by |. In each
// table, the first rule that matches wins.
struct Rule {
  std::string_view patterns;
  Meaning meaning;
};

constexpr Meaning With(Role role, uint32_t traits) { return {.role = role, .traits = traits}; }
constexpr Meaning On(Role role, Backend backend, CollectiveKind kind = CollectiveKind::kUnknown) {
  return {.role = role, .collective = kind, .backend = backend};
}

constexpr std::array kSpanRules = {
    Rule{"ProfilerStep#*", {kStep}},
    Rule{"enumerate(DataLoader)*", {kLoaderWait}},
    Rule{"Optimizer.step#*", {kOptimizer}},
    Rule{"Optimizer.zero_grad#*", {kZeroGrad}},
    Rule{"autograd::engine::evaluate_function: torch::autograd::AccumulateGrad*|"
         "torch::autograd::AccumulateGrad*",
         With(kBackward, Meaning::kStoresGradient)},
    Rule{"autograd::engine::evaluate_function: *", {kBackward}},
    Rule{"torch.compile: re*", With(kCompile, Meaning::kAgain)},
    Rule{"torch.compile: *", With(kCompile, Meaning::kFirstTime)},
    Rule{"_compile.compile_inner*|_compile.<locals>.compile_inner*", {kCompile}},
    Rule{"_c10d_functional::wait_tensor*|c10d_functional::wait_tensor*", {kCollectiveWait}},
    Rule{"_c10d_functional::_wrap_tensor*", {}},
    Rule{"collective: *", With(kCollectiveCall, Meaning::kOwnCall)},
    Rule{"c10d::*|_c10d_functional::*|c10d_functional::*|_c10d_functional_autograd::*|"
         "_dtensor::shard_dim_alltoall|record_param_comms",
         {kCollectiveCall}},
    // torch names a backend's spans "backend:collective". With two colons, it is a namespace.
    Rule{"nccl::*|gloo::*|mpi::*|ucc::*|xccl::*|hccl::*", {}},
    Rule{"gloo:*", On(kCollective, Backend::kGloo)},
    Rule{"mpi:*", On(kCollective, Backend::kMpi)},
    Rule{"nccl:*", On(kCollectiveCall, Backend::kNccl)},
    Rule{"ucc:*", On(kCollectiveCall, Backend::kUcc)},
    Rule{"xccl:*", On(kCollectiveCall, Backend::kXccl)},
    Rule{"hccl:*", On(kCollectiveCall, Backend::kHccl)},
    Rule{"aten::as_strided", With(kView, Meaning::kTrivial)},
    Rule{"aten::view|aten::_unsafe_view|aten::view_as|aten::_reshape_alias|aten::t|aten::transpose|"
         "aten::permute|aten::expand|aten::expand_as|aten::select|aten::slice|aten::narrow|"
         "aten::squeeze|aten::unsqueeze|aten::unflatten|aten::unbind|aten::split|aten::chunk|"
         "aten::split_with_sizes|aten::alias|aten::detach|detach",
         {kView}},
    Rule{"aten::reshape*|aten::flatten*", {kReshape}},
    Rule{"aten::clone", {kClone}},
    Rule{"aten::contiguous", {kLayout}},
    Rule{"aten::to|aten::_to_copy|aten::copy_", {kCopy}},
    Rule{"aten::isnan|aten::_is_any_true", With(kNone, Meaning::kChecksForNan)},
    Rule{"aten::add|aten::add_", With(kNone, Meaning::kAdds)},
    Rule{"Torch-Compiled Region*|CompiledFunction|CompiledFunctionBackward",
         With(kNone, Meaning::kCompiledRegion)},
    Rule{"aten::_softmax|aten::_safe_softmax|aten::_softmax_backward_data",
         With(kNone, Meaning::kSoftmax)},
    Rule{"aten::bmm|aten::baddbmm", With(kNone, Meaning::kBatchedProduct)},
    Rule{"aten::embedding", With(kNone, Meaning::kEmbedding)},
    Rule{"Python GC*", {kGarbageCollection}},
};

// These are matched in lower case.
constexpr std::string_view kConvolutions =
    "*conv1d*|*conv2d*|*conv3d*|*conv_transpose*|*convolution*";
constexpr std::string_view kOtherArithmetic =
    "*::linear*|*linearbackward*|*matmul*|*mmbackward*|*einsum*|*attention*|*lstm*|*::gru*|*rnn*|"
    "*compiledfunction*|*torch-compiled*|*_attn*|*attnfunc*|*gemm*|*mha_*";

constexpr std::array<std::pair<std::string_view, Formula>, 6> kFormulas = {{
    {"torch.compile: *", Formula::kZero},
    {"aten::mm|aten::bmm|aten::mv|aten::dot|aten::_int_mm|aten::_scaled_mm",
     Formula::kMatrixProduct},
    {"aten::addmm|aten::addmv|aten::addbmm|aten::baddbmm|aten::_addmm_activation",
     Formula::kAddedMatrixProduct},
    {"aten::convolution|aten::_convolution", Formula::kConvolution},
    {"aten::convolution_backward", Formula::kConvolutionBackward},
    {"aten::_scaled_dot_product_*", Formula::kAttention},
}};

// Collectives have the names of c10::ScalarType, and ops' inputs those of C++.
struct TensorType {
  std::string_view patterns;
  int64_t bytes;
  Precision precision = Precision::kUnknown;
};
constexpr std::array kTensorTypes = {
    TensorType{"Float8_*|c10::Float8_*", 1, Precision::kFp8},
    TensorType{"Half|BFloat16|c10::Half|c10::BFloat16", 2, Precision::kHalf},
    TensorType{"Float|float", 4, Precision::kFp32},
    TensorType{"Double|double", 8, Precision::kFp64},
    TensorType{"Bool|Byte|Char|bool|signed char|unsigned char", 1},
    TensorType{"Short|short int", 2},
    TensorType{"Int|int", 4},
    TensorType{"Long|long int|long", 8},
};

const TensorType* TypeNamed(std::string_view type) {
  const auto* found = std::ranges::find_if(
      kTensorTypes, [&](const TensorType& each) { return Matches(type, each.patterns); });
  return found != kTensorTypes.end() ? found : nullptr;
}

constexpr std::array kCallRules = {
    Rule{"*Synchronize*|synchronize*|urQueueFinish|urEventWait", {kSynchronize}},
    Rule{"cudaMemcpy|hipMemcpy|hipMemcpyWithStream*", With(kCopy, Meaning::kBlocking)},
    Rule{"cudaMemcpyAsync*|cudaMemcpy2DAsync*|hipMemcpyAsync*", {kCopy}},
    Rule{"*EventQuery*|*StreamQuery*", {kPoll}},
    Rule{"*GraphLaunch*", {kGraphLaunch}},
    Rule{"*StreamWaitEvent*", {kStreamWait}},
};

// These are matched in lower case, against what comes before a kernel's template arguments.
constexpr std::array kWorkRules = {
    Rule{"memcpy*", {kCopy}},
    Rule{"*nccl*|*rccl*", On(kCollective, Backend::kNccl)},
    // DeepEP's only kernel that moves nothing between ranks.
    Rule{"*get_dispatch_layout*", {}},
    Rule{"*deep_ep::*|*deepep::*", On(kCollective, Backend::kDeepEp, CollectiveKind::kAllToAll)},
    Rule{"*nvshmem*", On(kCollective, Backend::kNvshmem)},
    Rule{"*cross_device_reduce*", On(kCollective, Backend::kCustom, CollectiveKind::kAllReduce)},
    Rule{"*all_reduce*|*allreduce*|*all_gather*|*allgather*|*reduce_scatter*|*reducescatter*|"
         "*all_to_all*|*alltoall*",
         On(kCollective, Backend::kCustom)},
    Rule{"*nchwtonhwc*|*nhwctonchw*|*nchw2nhwc*|*nhwc2nchw*|*tensortransform*|"
         "*transpose_readwrite*",
         {kLayout}},
};

// These are matched in lower case, against the whole name. They are cuBLAS's, cuDNN's and torch's.
constexpr std::array kKernelTraits = {
    Rule{"*fp16_sgemm*|*fp16_scudnn*|*_hgemm_*", With(kNone, Meaning::kUnaligned)},
    Rule{"*tf32*|*tensorop_s1688gemm_1*|*tensorop_s1688gemm_2*|*tensorop_s1688gemm_6*",
         With(kNone, Meaning::kTf32)},
    Rule{"*sgemm<__half*|*sgemm<__nv_bfloat16*", With(kNone, Meaning::kUnaligned)},
    Rule{"*sgemm*|*scudnn*|*_f32f32_f32f32_*|*grad_engine<float*|*grad_alg0_engine<float*|"
         "*grad_alg1_engine<float*|*grad2d_alg1_1<float*",
         With(kNone, Meaning::kPlainFp32)},
    Rule{"*_align1|*_align2|*_align1>*|*_align2>*", With(kNone, Meaning::kUnaligned)},
    Rule{"*elementwise_kernel*|*fused_dropout_kernel*|*::bn_fw_*|*::bn_bw_*|*::batch_norm_*|"
         "*layer_norm_kernel*",
         With(kNone, Meaning::kFusible)},
};

constexpr std::array kOtherRules = {
    Rule{kRunningName, {kRunning}},
    Rule{kBlockedName, {kBlocked}},
    Rule{"uncaught *", {kException}},
    Rule{"graph break: *", {kGraphBreak}},
    Rule{"guard failed: *", {kGuardFailure}},
    Rule{"GPU fault: *", {kGpuFault}},
    Rule{"Python GC*", {kGarbageCollection}},
    Rule{"Stream Wait Event", {kStreamWait}},
    Rule{"Stream Sync", With(kSynchronize, Meaning::kOfOneStream)},
    Rule{"Event Sync|Context Sync|Unknown Sync", {kSynchronize}},
};

Meaning Lookup(std::span<const Rule> rules, std::string_view name) {
  const auto rule =
      std::ranges::find_if(rules, [&](const Rule& each) { return Matches(name, each.patterns); });
  return rule != rules.end() ? rule->meaning : Meaning{};
}

Formula FormulaOf(std::string_view op) {
  if (op.ends_with('_')) op.remove_suffix(1);
  const auto* rule =
      std::ranges::find_if(kFormulas, [&](const auto& each) { return Matches(op, each.first); });
  if (rule == kFormulas.end()) return Formula::kNone;
  if (rule->second != Formula::kAttention) return rule->second;
  // The "math" variant runs as matrix products.
  if (op.ends_with("_math")) return Formula::kNone;
  return op.ends_with("_backward") ? Formula::kAttentionBackward : Formula::kAttention;
}

Meaning OfSpan(const std::string& name) {
  Meaning meaning = Lookup(kSpanRules, name);
  if (GraphNodeOf(name)) meaning.role = kGraphNode;
  meaning.formula = FormulaOf(name);
  const std::string lower = absl::AsciiStrToLower(name);
  if (Matches(lower, kConvolutions)) meaning.traits |= Meaning::kConvolution | Meaning::kArithmetic;
  if (Matches(lower, kOtherArithmetic) || (lower.starts_with("aten::") && lower.ends_with("mm")))
    meaning.traits |= Meaning::kArithmetic;
  if (NamesSideWork(name)) meaning.traits |= Meaning::kSideWork;
  return meaning;
}

Meaning OfWork(const std::string& name) {
  Meaning meaning = Lookup(kWorkRules, absl::AsciiStrToLower(name.substr(0, name.find('<'))));
  if (meaning.role == kCopy && Matches(name, "*Pageable*")) meaning.traits |= Meaning::kPageable;
  if (meaning.role == kNone)
    meaning.traits |= Lookup(kKernelTraits, absl::AsciiStrToLower(name)).traits;
  return meaning;
}

std::string Squeezed(std::string_view name) {
  std::string text = absl::AsciiStrToLower(std::string(name));
  std::erase(text, '_');
  return text;
}

template <typename Enum, typename Names>
std::optional<Enum> Named(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? std::optional(static_cast<Enum>(found - names.begin()))
                              : std::nullopt;
}

}  // namespace

std::string_view RoleName(Role role) { return kRoleNames[static_cast<size_t>(role)]; }

std::optional<Role> RoleNamed(std::string_view name) {
  return name.empty() ? std::nullopt : Named<Role>(kRoleNames, name);
}

std::string_view CollectiveName(CollectiveKind kind) {
  return kCollectiveNames[static_cast<size_t>(kind)];
}

CollectiveKind CollectiveNamed(std::string_view name) {
  static const auto kSqueezed = [] {
    std::array<std::string, kCollectiveNames.size()> names;
    std::ranges::transform(kCollectiveNames, names.begin(), Squeezed);
    return names;
  }();
  const std::string text = Squeezed(name);
  for (size_t kind = 1; kind < kSqueezed.size() && !text.empty(); ++kind) {
    if (text.find(kSqueezed[kind]) != std::string::npos) return static_cast<CollectiveKind>(kind);
  }
  return CollectiveKind::kUnknown;
}

bool NamesCollectiveWait(std::string_view name) { return name == "wait"; }

std::optional<int64_t> BytesOfType(std::string_view type) {
  const TensorType* known = TypeNamed(type);
  return known != nullptr ? std::optional(known->bytes) : std::nullopt;
}

Precision PrecisionOfType(std::string_view type) {
  const TensorType* known = TypeNamed(type);
  return known != nullptr ? known->precision : Precision::kUnknown;
}

std::string_view BackendName(Backend backend) {
  return kBackendNames[static_cast<size_t>(backend)];
}

Backend BackendNamed(std::string_view name) {
  return Named<Backend>(kBackendNames, name).value_or(Backend::kUnknown);
}

Role RoleOfTrack(const Track& track) {
  if (track.category == kGarbageCollectionCategory) return kGarbageCollection;
  if (track.category == kKernelStatisticsCategory) return kKernelStatistics;
  if (track.category == kRequestCategory) return kRequest;
  if (track.category == kTurnCategory) return kTurn;
  if (track.category == kBatchCategory) return kBatch;
  if (track.category == "overhead") return kProfiler;
  return track.category == "cuda_sync" ? kSynchronize : kNone;
}

bool HasUnknownCategory(const Track& track) {
  return track.kind == TrackKind::kOther && RoleOfTrack(track) == kNone &&
         !track.category.empty() && track.category != kLibraryCategory &&
         !Matches(track.category,
                  "Trace|gpu_user_annotation|cpu_instant_event|cuda_event|external_correlation|"
                  "ac2g|fwdbwd|async*");
}

bool NamesTimeout(std::string_view exception) {
  return Matches(absl::AsciiStrToLower(std::string(exception)), "*timed out*|*timeout*");
}

bool IsLibraryRange(std::string_view name) {
  return Matches(name, "NCCL: *|NVSHMEM: *|CCCL: *|cuBLAS: *|cuDNN: *");
}

std::optional<int64_t> NumberOfStep(std::string_view name) {
  int64_t number = 0;
  const bool has_number =
      name.starts_with(kProfilerStepPrefix) &&
      absl::SimpleAtoi(std::string(name.substr(kProfilerStepPrefix.size())), &number);
  return has_number ? std::optional(number) : std::nullopt;
}

std::string_view PlainName(std::string_view name) {
  for (const std::string_view prefix : {kEnginePrefix, kOwnCallPrefix}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

std::optional<std::string_view> GraphNodeOf(std::string_view name) {
  const bool is_marker = name.size() > 6 && name.starts_with("## ") && name.ends_with(" ##");
  return is_marker ? std::optional(name.substr(3, name.size() - 6)) : std::nullopt;
}

std::string_view CompilerReasonOf(std::string_view name) {
  const size_t colon = name.find(": ");
  return colon != std::string_view::npos ? name.substr(colon + 2) : name;
}

void Meanings::Declare(const std::map<std::string, Declaration>& declared) {
  for (const auto& [name, declaration] : declared) {
    const std::optional<Role> role = RoleNamed(declaration.role);
    if (role && std::exchange(declared_[name], *role) != *role) known_.clear();
  }
}

Meaning Meanings::Learn(size_t slot, EventKind kind, const std::string& text) {
  Meaning meaning = IsHostSpan(kind)     ? OfSpan(text)
                    : IsDeviceWork(kind) ? OfWork(text)
                    : IsCall(kind)       ? Lookup(kCallRules, text)
                                         : Lookup(kOtherRules, text);
  if (const auto declared = declared_.find(text); declared != declared_.end()) {
    meaning.role = declared->second;
    if (meaning.Is(kEvaluation, kCheckpoint, kCompile)) meaning.traits |= Meaning::kSideWork;
  }
  if (meaning.Is(kCollective, kCollectiveCall) && meaning.collective == CollectiveKind::kUnknown)
    meaning.collective = CollectiveNamed(std::string_view(text).substr(0, text.find('<')));
  if (slot >= known_.size()) known_.resize(slot + 1);
  known_[slot] = {meaning, true};
  return meaning;
}

}  // namespace tracerd::model
