// What the Python package calls, through ctypes, beyond the C API. Private to one release.
#include <string>

#include "agent/core/agent.h"
#include "agent/include/tracerd.h"
#include "agent/python/stack_walker.h"
#include "agent/python/step_hooks.h"

using namespace tracerd;         // NOLINT(google-build-using-namespace)
using namespace tracerd::agent;  // NOLINT(google-build-using-namespace)

extern "C" {

// libcupti must not be loaded before torch has had the chance to load its own.
TRACERD_API void tracerd_python_init() { Attach(GpuSource::kLater); }

TRACERD_API void tracerd_python_add_gpu_source() { AddGpuSource(); }

TRACERD_API int tracerd_python_start_stacks(int minor) {
  return python::StartStackWalker(minor) ? 1 : 0;
}

TRACERD_API void tracerd_python_stop_stacks() { python::StopStackWalker(); }

TRACERD_API void tracerd_python_classify_directory(const char* dir, int is_library) {
  python::ClassifyDirectory(dir, is_library != 0);
}

TRACERD_API void tracerd_python_watch_modules(void* function) {
  python::WatchModuleCalls(function);
}

TRACERD_API void tracerd_python_ignore_module_calls(int count) { python::IgnoreModuleCalls(count); }

TRACERD_API void* tracerd_python_optimizer_step_function() {
  return python::MakeOptimizerStepFunction();
}

TRACERD_API void tracerd_python_note(const char* source, const char* text) {
  for (const SourceInfo& info : kSources) {
    if (info.name == source) Note(info.bit, text);
  }
}

// See ConnectNow. Writes the directory to `out`, without an ending zero, and returns its length.
TRACERD_API size_t tracerd_python_connect(const char* runtime_dir, char* out, size_t size) {
  return ConnectNow(runtime_dir).copy(out, size);
}
}
