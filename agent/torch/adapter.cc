// Reports torch's operators and record_function spans through a global RecordFunction callback, and
// adds collectives and the memory source.
//
// This file ships as source and is compiled against each torch build (see tracerd/_adapter.py),
// because RecordFunction's layout changes with every minor version.
#include <ATen/record_function.h>
#include <torch/version.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#ifdef USE_DISTRIBUTED
#include "agent/torch/collectives.h"
#endif
#include "agent/torch/core.h"
#include "agent/torch/graph_encoder.h"
#include "agent/torch/input_encoder.h"
#include "agent/torch/lent_callback.h"
#include "agent/torch/memory_source.h"
#include "agent/torch/name_cache.h"
#include "agent/torch/script_stack.h"
#include "agent/torch/view_switch.h"

namespace tracerd::agent {
namespace {

static_assert(static_cast<size_t>(at::RecordScope::NUM_SCOPES) <= kScopeNames.size() &&
              static_cast<uint8_t>(at::RecordScope::USER_SCOPE) == kUserScope);

bool IsOurCallback(at::RecordFunctionCallback::StartCallback start);

NameCache names;
constinit ViewSwitch views(IsOurCallback);
MemorySource memory_source;
std::array<uint32_t, 2> convolutions;

// There is one callback, as autograd rebuilds torch's lists of them around every backward node. To
// change it without a gap, the next is added before the last is removed, so both may see an event.
// They then come one right after the other, with different sides.
[[gnu::tls_model("initial-exec")]] constinit thread_local uint64_t last_event = 0;

bool IsRepeat(uint64_t key, bool is_end, bool side) {
  const uint64_t event = key | (is_end ? 2 : 0) | (side ? 1 : 0);
  return (std::exchange(last_event, event) ^ event) == 1;
}

struct ScriptState {
  uint64_t function = 0;  // the key of the outermost open TorchScript function
  uint64_t op = 0;        // the open op that the interpreter is running
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ScriptState script;

uint64_t KeyOf(const at::RecordFunction& function) { return reinterpret_cast<uint64_t>(&function); }

[[gnu::noinline]] void AddScriptStack(const at::RecordFunction& function, OpStart& op) {
  if (function.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION) {
    if (script.function == 0) script.function = op.key;
  } else if (script.op == 0 && (op.flags & abi::kBeginOp) != 0 && IsRecording(kSourceStacks)) {
    op.stack = ScriptStack();
    if (op.stack != 0) script.op = op.key;
  }
}

[[gnu::noinline]] void BeginWithInputs(const at::RecordFunction& function, OpStart& op) {
  if (IsRecording(kSourceGraph)) GraphEncoder::WriteInputs(function, op.key);
  // A convolution's FLOPs depend on its stride and padding.
  InputEncoder encoder(op.name == convolutions[0] || op.name == convolutions[1]);
  if (IsRecording(kSourceShapes) && encoder.Encode(function.inputs())) {
    op.flags |= abi::kBeginHasInputs;
    op.inputs = encoder.data();
    op.input_words = encoder.size();
  }
  core.begin(op);
}

uint8_t FlagsOf(const at::RecordFunction& function) {
  return (function.scope() != at::RecordScope::USER_SCOPE ? abi::kBeginOp : 0) |
         (function.isAsync() ? abi::kBeginAsync : 0);
}

template <bool kSide>
std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  if (IsRepeat(KeyOf(function), false, kSide)) return nullptr;
  views.OnStart(function);
  const at::RecordScope scope = function.scope();
  LentCallback::Learn(scope);
  OpStart op{};
  op.name = names.IdOf(function, [&] { return core.intern(function.name()); });
  op.key = KeyOf(function);
  op.flags = FlagsOf(function);
  op.scope = static_cast<uint8_t>(scope);
  if (function.seqNr() >= 0) {
    const bool backward = scope == at::RecordScope::BACKWARD_FUNCTION;
    op.flags |= abi::kBeginHasSequence | (backward ? abi::kBeginBackward : 0);
    op.sequence = abi::PackSequence(backward ? function.forwardThreadId() : function.threadId(),
                                    function.seqNr());
  } else if (function.debugHandle() != -1) {
    op.flags |= abi::kBeginHasHandle;
    op.sequence = function.debugHandle();
  }
  if (script.function != 0 || scope == at::RecordScope::TORCHSCRIPT_FUNCTION) [[unlikely]] {
    AddScriptStack(function, op);
  }
  if (function.needsInputs()) {
    BeginWithInputs(function, op);
  } else {
    core.begin(op);
  }
  return nullptr;
}

template <bool kSide>
void OnEnd(const at::RecordFunction& function, at::ObserverContext* /*unused*/) {
  const uint64_t key = KeyOf(function);
  if (IsRepeat(key, true, kSide)) return;
  if (function.needsOutputs() && IsRecording(kSourceGraph)) [[unlikely]] {
    GraphEncoder::WriteOutputs(function, key);
  }
  if (script.function != 0) [[unlikely]] {
    if (script.op == key) script.op = 0;
    if (script.function == key) script = {};
  }
  core.end(key, FlagsOf(function), static_cast<uint8_t>(function.scope()));
  views.OnEnd(function);
}

bool IsOurCallback(at::RecordFunctionCallback::StartCallback start) {
  return start == OnStart<false> || start == OnStart<true>;
}

// What decides how the callback is registered. 0 if none is needed.
SourceSet NeedsOf(SourceSet wanted) {
  const bool only_user_scope = (~wanted & kSkipAllScopes) == SkipScope(kUserScope);
  if (only_user_scope) wanted &= ~kSourceOps;
  if ((wanted & kWatchSteps) != 0) wanted |= kSourceSpans | kSourceOps;
  // The op that --step-on names may be a view.
  if ((wanted & (kSourceOps | kWatchSteps)) != kSourceOps) wanted &= ~kSkipViews;
  return wanted & (kSourceSpans | kSourceOps | kSourceShapes | kSourceGraph | kSkipViews);
}

at::RecordFunctionCallback MakeCallback(SourceSet needs, bool side) {
  at::RecordFunctionCallback callback(side ? OnStart<true> : OnStart<false>,
                                      side ? OnEnd<true> : OnEnd<false>);
  if ((needs & kSourceOps) == 0) callback.scopes({at::RecordScope::USER_SCOPE});
  // Autograd rebuilds a list for each scope, and the other six are not those of eager code.
  if ((needs & kSkipViews) != 0) {
    callback.scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                     at::RecordScope::TORCHSCRIPT_FUNCTION, at::RecordScope::USER_SCOPE});
  }
  return callback.needsInputs((needs & (kSourceShapes | kSourceGraph)) != 0)
      .needsOutputs((needs & kSourceGraph) != 0);
}

// Brings the calling thread's copy of the callback list up to date, which takes torch's lock on
// that list if it is stale.
void RefreshCallbacks() { at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION); }

// The callback is removed when idle: even a disabled one slows autograd.
class TorchSource final : public Source {
 public:
  void Apply(SourceSet wanted) override {
    const std::lock_guard held(exit_lock_);
    const SourceSet needs = NeedsOf(wanted);
    if (exiting_) return;
    views.SetWanted((needs & kSkipViews) != 0);
    const bool lends =
        needs == kSourceSpans && (wanted & kOnlyFlightRecorder) != 0 && LentCallback::Suffices();
    const SourceSet standing = lends ? 0 : needs;
    if ((standing != needs_ || lends) && !CallbackListIsUsable()) return;
    // A lent callback may see an event beside the one that it replaces, or that replaces it.
    if (lends) LentCallback::Offer(&for_lending_[side_ ? 0 : 1]);
    Register(standing);
    if (!lends) LentCallback::Offer(nullptr);
  }

  // With a fresh copy, the child's first op does not need torch's lock, which may be inherited
  // locked.
  void BeforeFork() override {
    exit_lock_.lock();
    if (!exiting_) RefreshCallbacks();
    exit_lock_.unlock();
  }

  void AfterForkInChild() override {
    probe_ = Probe::kNeeded;
    views.AfterForkInChild();
    LentCallback::Offer(nullptr);
  }

  // torch's callback list is a static, destroyed soon after this.
  void OnExit() {
    const std::lock_guard held(exit_lock_);
    exiting_ = true;
    views.SetWanted(false);
    LentCallback::Offer(nullptr);
  }

 private:
  enum class Probe { kPassed, kNeeded, kRunning };

  void Register(SourceSet needs) {
    if (needs == needs_) return;
    const at::CallbackHandle last = handle_;
    if (needs != 0 && needs_ != 0) side_ = !side_;
    if (needs != 0) handle_ = at::addGlobalCallback(MakeCallback(needs, side_));
    if (std::exchange(needs_, needs) != 0) at::removeCallback(last);
  }

  // A thread that was in backward at the fork may have left torch's lock held for ever. A spare
  // thread finds out, so that only it gets stuck.
  bool CallbackListIsUsable() {
    if (probe_ == Probe::kNeeded) {
      probe_ = Probe::kRunning;
      core.note(kSourceOps,
                "this process was forked while torch's callback list was locked, so operator "
                "recording cannot be switched in it");
      core.start_thread("tracerd-probe", RunProbe);
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(250);
      while (probe_ != Probe::kPassed && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
    return probe_ == Probe::kPassed;
  }

  static void RunProbe();

  const std::array<at::RecordFunctionCallback, 2> for_lending_ = {MakeCallback(kSourceSpans, false),
                                                                  MakeCallback(kSourceSpans, true)};
  SourceSet needs_ = 0;  // of the registered callback
  at::CallbackHandle handle_ = at::INVALID_CALLBACK_HANDLE;
  bool side_ = false;
  std::atomic<Probe> probe_ = Probe::kPassed;
  std::mutex exit_lock_;
  bool exiting_ = false;
};

TorchSource& TheSource() {
  static auto* source = new TorchSource;
  return *source;
}

void TorchSource::RunProbe() {
  RefreshCallbacks();
  core.note(kSourceOps, nullptr);
  TheSource().probe_ = Probe::kPassed;
}

}  // namespace
}  // namespace tracerd::agent

// Returns 0, and touches nothing, if this build is not for that torch and that agent.
extern "C" __attribute__((visibility("default"))) int tracerd_torch_attach(
    const tracerd::agent::PluginApi* api, int torch_major, int torch_minor) {
  namespace agent = tracerd::agent;
  if (api->version != agent::kPluginVersion || torch_major != TORCH_VERSION_MAJOR ||
      torch_minor != TORCH_VERSION_MINOR) {
    return 0;
  }
  agent::core = *api;
  agent::convolutions = {api->intern("aten::convolution"),
                         api->intern("aten::convolution_backward")};
  agent::RefreshCallbacks();  // constructs torch's list, so that our handler runs before its end
  std::atexit([] { agent::TheSource().OnExit(); });
  agent::LentCallback::Install();
#ifdef USE_DISTRIBUTED
  agent::CollectiveSpan::Install();
#endif
  api->add_source(&agent::TheSource());
  api->add_source(&agent::memory_source);
  return 1;
}

extern "C" __attribute__((visibility("default"))) void tracerd_torch_cuda_is_ready() {
  namespace agent = tracerd::agent;
  agent::memory_source.OnCudaReady();
  agent::core.add_source(&agent::memory_source);
}

extern "C" __attribute__((visibility("default"))) void tracerd_torch_set_profiled(int is_profiled) {
  tracerd::agent::views.SetProfiled(is_profiled != 0);
}

extern "C" __attribute__((visibility("default"))) void tracerd_torch_adopt(
    c10::StorageImpl* storage) {
  try {
    tracerd::agent::CpuAllocator::Adopt(*storage);
  } catch (const std::exception&) {
    // A storage may refuse to show its data, as a fake tensor's does.
  }
}
