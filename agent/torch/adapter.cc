// Reports torch's operators and record_function spans through global RecordFunction callbacks.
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

#include "agent/core/plugin.h"
#include "agent/torch/input_encoder.h"
#include "agent/torch/name_cache.h"

namespace tracerd::agent {
namespace {

PluginApi core;
NameCache names;

uint64_t KeyOf(const at::RecordFunction& function) { return reinterpret_cast<uint64_t>(&function); }

[[gnu::noinline]] void BeginWithInputs(const at::RecordFunction& function, OpStart op) {
  InputEncoder encoder(core.intern);
  if (encoder.Encode(function.inputs())) {
    op.flags |= abi::kBeginHasInputs;
    op.inputs = encoder.data();
    op.input_words = encoder.size();
  }
  core.begin(op);
}

template <uint8_t kKind>
std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  OpStart op{names.IdOf(function, core), KeyOf(function), 0, nullptr, 0, kKind};
  if (function.isAsync()) op.flags |= abi::kBeginAsync;
  if (function.seqNr() >= 0) {
    const bool backward = function.scope() == at::RecordScope::BACKWARD_FUNCTION;
    op.flags |= abi::kBeginHasSequence | (backward ? abi::kBeginBackward : 0);
    op.sequence = abi::PackSequence(backward ? function.forwardThreadId() : function.threadId(),
                                    function.seqNr());
  }
  if (function.needsInputs() &&
      (core.sources->load(std::memory_order_relaxed) & kSourceShapes) != 0) {
    BeginWithInputs(function, op);
  } else {
    core.begin(op);
  }
  return nullptr;
}

template <uint8_t kKind>
void OnEnd(const at::RecordFunction& function, at::ObserverContext* /*unused*/) {
  core.end(KeyOf(function), kKind | (function.isAsync() ? abi::kBeginAsync : 0));
}

at::RecordFunctionCallback SpanCallback() {
  return at::RecordFunctionCallback(OnStart<0>, OnEnd<0>).scopes({at::RecordScope::USER_SCOPE});
}

at::RecordFunctionCallback OpCallback() {
  std::unordered_set<at::RecordScope> scopes;
  for (int scope = 0; scope < static_cast<int>(at::RecordScope::NUM_SCOPES); ++scope) {
    scopes.insert(static_cast<at::RecordScope>(scope));
  }
  scopes.erase(at::RecordScope::USER_SCOPE);
  return at::RecordFunctionCallback(OnStart<abi::kBeginOp>, OnEnd<abi::kBeginOp>).scopes(scopes);
}

// Does nothing but make torch box the inputs for the other two.
at::RecordFunctionCallback InputsCallback() {
  return at::RecordFunctionCallback(nullptr).needsInputs(true);
}

// Brings the calling thread's copy of the callback list up to date, which takes torch's lock on
// that list if it is stale.
void RefreshCallbacks() { at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION); }

// The three callbacks do not overlap, so one capture can add or drop one without costing another
// capture an event. They are removed when idle: even a disabled callback slows autograd.
class TorchSource final : public Source {
 public:
  void Apply(SourceSet wanted) override {
    const std::lock_guard held(exit_lock_);
    if (exiting_) return;
    for (Hook& hook : hooks_) {
      const bool on = (wanted & hook.serves) != 0;
      if (on == (hook.handle != at::INVALID_CALLBACK_HANDLE)) continue;
      if (!CallbackListIsUsable()) return;
      if (on) {
        hook.handle = at::addGlobalCallback(hook.make());
      } else {
        at::removeCallback(std::exchange(hook.handle, at::INVALID_CALLBACK_HANDLE));
      }
    }
  }

  // With a fresh copy, the child's first op does not need torch's lock, which may be inherited
  // locked.
  void BeforeFork() override {
    exit_lock_.lock();
    if (!exiting_) RefreshCallbacks();
    exit_lock_.unlock();
  }

  void AfterForkInChild() override { probe_ = Probe::kNeeded; }

  // torch's callback list is a static, destroyed soon after this.
  void OnExit() {
    const std::lock_guard held(exit_lock_);
    exiting_ = true;
  }

 private:
  struct Hook {
    SourceSet serves;
    at::RecordFunctionCallback (*make)();
    at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  };

  enum class Probe { kPassed, kNeeded, kRunning };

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

  std::array<Hook, 3> hooks_ = {
      Hook{kSourceShapes, InputsCallback},
      Hook{kSourceSpans | kWatchSteps, SpanCallback},
      Hook{kSourceOps | kWatchSteps, OpCallback},
  };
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
  agent::RefreshCallbacks();  // constructs torch's list, so that our handler runs before its end
  std::atexit([] { agent::TheSource().OnExit(); });
  api->add_source(&agent::TheSource());
  return 1;
}
