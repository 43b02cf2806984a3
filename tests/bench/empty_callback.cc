// A RecordFunction callback that does nothing: the floor under any tracer that uses torch's hook.
#include <ATen/record_function.h>

extern "C" void SetEmptyCallback(bool on, bool with_inputs) {
  static at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  if (!on) return at::removeCallback(handle);
  handle = at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> { return nullptr; },
          [](const at::RecordFunction&, at::ObserverContext*) {})
          .needsInputs(with_inputs));
}
