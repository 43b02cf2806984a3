// Lets a job see and change which ops torch observes, and observe them as another profiler would.
// It is compiled without access control, and so names the member that the adapter has to find.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <atomic>
#include <cstring>

namespace {

std::atomic<int> transposes = 0;

bool& FlagOf(const char* name, const char* overload) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  return const_cast<bool&>(op.operatorDef_->op.is_observed_);
}

std::unique_ptr<at::ObserverContext> Count(const at::RecordFunction& function) {
  transposes += std::strcmp(function.name(), "aten::transpose") == 0 ? 1 : 0;
  return nullptr;
}

}  // namespace

extern "C" int IsObserved(const char* name, const char* overload) {
  return FlagOf(name, overload) ? 1 : 0;
}

extern "C" void Observe(const char* name, const char* overload) { FlagOf(name, overload) = true; }

extern "C" void BeginCounting() { at::addGlobalCallback(at::RecordFunctionCallback(Count)); }

extern "C" int HasStandingCallback() { return at::hasGlobalCallbacks() ? 1 : 0; }

extern "C" void RecordSpan() { RECORD_USER_SCOPE("from C++"); }

extern "C" int CountTransposes() { return transposes; }
