// Records user spans without a callback that stays registered.
//
// While any is registered, autograd rebuilds torch's lists of them twice for each backward op. That
// is nearly all that the flight recorder costs a training job. Most such jobs begin their spans
// only through one op, which Python's record_function calls. A kernel of that op can lend the
// thread a callback just for the call, as a span keeps the callbacks that it began with.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <atomic>
#include <utility>

namespace tracerd::agent {

// Calls what comes after a kernel at the BackendSelect key, which all calls pass.
inline void PassOn(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
      stack);
}

// The calling thread has the callback that is on offer, if any, for as long as this lives.
class LentCallback {
 public:
  LentCallback() {
    if (const at::RecordFunctionCallback* callback = offered.load(std::memory_order_acquire))
      handle_ = at::addThreadLocalCallback(*callback);
  }
  LentCallback(const LentCallback&) = delete;
  LentCallback& operator=(const LentCallback&) = delete;
  ~LentCallback() {
    if (handle_ != at::INVALID_CALLBACK_HANDLE) at::removeCallback(handle_);
  }

  // Without this, every span counts as one that began elsewhere.
  static void Install() {
    constexpr const char* kName = "profiler::_record_function_enter_new";
    const auto op = c10::Dispatcher::singleton().findSchema({kName, ""});
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) return;
    auto* library = new torch::Library(torch::Library::IMPL, "profiler",
                                       c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    library->impl(kName, torch::CppFunction::makeFromBoxedFunction<BeginSpan>());
    is_installed = true;
  }

  // Null withdraws the offer.
  static void Offer(const at::RecordFunctionCallback* callback) { offered = callback; }

  // For each op or span that begins.
  static void Learn(at::RecordScope scope) {
    if (scope == at::RecordScope::BACKWARD_FUNCTION) Set(has_backward);
    if (scope == at::RecordScope::USER_SCOPE && !std::exchange(is_beginning, false))
      NoteOtherSpans();
  }
  static void NoteOtherSpans() { Set(has_other_spans); }

  // Whether lending would save time, and would have missed no span so far.
  static bool Suffices() { return is_installed && has_backward && !has_other_spans; }

 private:
  static void Set(std::atomic<bool>& flag) {
    if (!flag.load(std::memory_order_relaxed)) flag = true;
  }

  static void BeginSpan(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
    const LentCallback lent;
    is_beginning = true;
    PassOn(op, keys, stack);
    is_beginning = false;
  }

  static constinit inline std::atomic<const at::RecordFunctionCallback*> offered = nullptr;
  static constinit inline std::atomic<bool> is_installed = false;
  static constinit inline std::atomic<bool> has_backward = false;
  static constinit inline std::atomic<bool> has_other_spans = false;
  [[gnu::tls_model("initial-exec")]] static constinit inline thread_local bool is_beginning = false;

  at::CallbackHandle handle_ = at::INVALID_CALLBACK_HANDLE;
};

}  // namespace tracerd::agent
