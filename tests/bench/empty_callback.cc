// Hooks into torch that do nothing: the floors under any tracer that uses them.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <torch/library.h>

extern "C" void SetEmptyCallback(bool on, bool with_inputs) {
  static at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  if (!on) return at::removeCallback(handle);
  handle = at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> { return nullptr; },
          [](const at::RecordFunction&, at::ObserverContext*) {})
          .needsInputs(with_inputs));
}

namespace {

constexpr c10::DispatchKey kSpareKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

void PassOn(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kSpareKey), stack);
}

}  // namespace

// The other way to see every op: a fallback at a dispatch key, which each thread must turn on.
extern "C" void SetEmptyFallback(bool on) {
  [[maybe_unused]] static const torch::Library* const registered = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", kSpareKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<PassOn>());
    return library;
  }();
  c10::impl::tls_set_dispatch_key_included(kSpareKey, on);
}
