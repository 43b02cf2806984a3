// What the Python package calls, through ctypes, beyond the C API. Private to one release.
#include <string>

#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/switches.h"
#include "agent/core/threads.h"
#include "agent/cupti/cupti_source.h"
#include "agent/include/tracerd.h"
#include "agent/python/builtins.h"
#include "agent/python/call_events.h"
#include "agent/python/known_code.h"
#include "agent/python/module_hook.h"
#include "agent/python/module_names.h"
#include "agent/python/python_source.h"
#include "agent/python/serving/await_stacks.h"
#include "agent/python/serving/requests.h"
#include "agent/python/serving/turns.h"

using namespace tracerd;         // NOLINT(google-build-using-namespace)
using namespace tracerd::agent;  // NOLINT(google-build-using-namespace)

namespace {

void WriteWithStack(abi::RecordType type, uint32_t name, uint32_t stack) {
  this_thread_ring.Write(3, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(type, 3, 0, name);
    record[1] = Stamp();
    record[2] = stack;
  });
}

}  // namespace

extern "C" {

// libcupti must not be loaded before torch has had the chance to load its own.
TRACERD_API void tracerd_python_init() { Attach(GpuSource::kLater); }

TRACERD_API void tracerd_python_join_late() { JoinLate(); }

TRACERD_API void tracerd_python_add_gpu_source() { AddGpuSource(); }

TRACERD_API void tracerd_python_adapter_is_loaded() { SwitchSources(kSourceOps, true); }

TRACERD_API void tracerd_python_watch_for_cuda(const char* package_roots) {
  cupti::WatchForCuda(package_roots);
}

TRACERD_API void tracerd_python_await_gpu() { AwaitGpuSource(); }

TRACERD_API void tracerd_python_yield_gpu(int profiler, int is_running) {
  cupti::YieldToProfiler(static_cast<cupti::Profiler>(profiler), is_running != 0);
}

TRACERD_API int tracerd_python_count_job_threads() { return CountJobThreads().value_or(-1); }

TRACERD_API int tracerd_python_count_own_threads() { return CountOwnThreads(); }

TRACERD_API void tracerd_python_set_rank(int rank, int world_size) {
  if (rank >= 0 && rank < world_size) PublishRank(rank, world_size);
}

TRACERD_API void tracerd_python_set_worker(const char* name) {
  for (uint32_t kind = 0; kind < abi::kWorkerNames.size(); ++kind) {
    if (std::string_view(name) == abi::kWorkerNames[kind]) PublishWorker(abi::WorkerKind{kind});
  }
}

TRACERD_API int tracerd_python_start(int minor) {
  return python::StartPythonSources(minor) ? 1 : 0;
}

TRACERD_API void tracerd_python_stop() { python::StopPythonSources(); }

TRACERD_API void tracerd_python_classify_directory(const char* dir, int is_library) {
  python::ClassifyDirectory(dir, is_library != 0);
}

TRACERD_API void tracerd_python_add_import_root(const char* dir) { python::AddImportRoot(dir); }

TRACERD_API void tracerd_python_describe_code(void* code, void* origins) {
  python::DescribeGeneratedCode(code, origins);
}

TRACERD_API void tracerd_python_know_modules(void* type, void* call, void* call_code) {
  python::SetModuleClass(type);
  python::SetModuleCallCode(call_code);
  python::SetModuleCallFunction(call);
}

TRACERD_API void tracerd_python_count_module_steps(int on) { python::CountModuleSteps(on != 0); }

TRACERD_API void tracerd_python_ignore_module_steps(int count) { python::IgnoreModuleSteps(count); }

TRACERD_API void* tracerd_python_optimizer_step_function() {
  return python::MakeOptimizerStepFunction();
}

TRACERD_API void* tracerd_python_collection_callback() { return python::MakeGcCallback(); }

TRACERD_API uint32_t tracerd_python_intern_frame(uint32_t caller, const char* file,
                                                 const char* function, uint32_t line) {
  const auto role = python::IsLibraryFile(file) ? abi::FrameRole::kLibrary : abi::FrameRole::kUser;
  return dictionary::InternFrame(
      {caller, dictionary::InternName(file), dictionary::InternName(function), line, role});
}

TRACERD_API void tracerd_python_uncaught(uint32_t text, uint32_t stack) {
  WriteWithStack(abi::RecordType::kException, text, stack);
}

TRACERD_API void tracerd_python_instant(uint32_t name, uint32_t stack) {
  WriteWithStack(abi::RecordType::kInstant, name, stack);
}

TRACERD_API void* tracerd_python_op_function(void* callable_and_name) {
  return python::MakeOpFunction(callable_and_name);
}

TRACERD_API void* tracerd_python_filtered_function(void* container_and_callable) {
  return python::MakeFilteredFunction(container_and_callable);
}

TRACERD_API void* tracerd_python_turn_functions(void* variable) {
  return python::MakeTurnFunctions(variable);
}

TRACERD_API void* tracerd_python_request_functions() { return python::MakeRequestFunctions(); }

TRACERD_API void tracerd_python_list_tasks_with(void* function) { python::ListTasksWith(function); }

TRACERD_API void tracerd_python_note(const char* source, const char* text) {
  for (const SourceInfo& info : kSources) {
    if (info.name == source) Note(info.bit, text);
  }
}

// The ops that run while compiling take this one's stack. Theirs are deep, many and of no use.
TRACERD_API void tracerd_python_begin_compiling(uint32_t name, uint64_t key) {
  BeginOp({name, 0, key, 0, nullptr, 0, abi::kBeginOp, kFunctionScope, true});
}

TRACERD_API void tracerd_python_end_compiling(uint64_t key) {
  if (ActiveSources() != 0) return EndOp(key, abi::kBeginOp, kFunctionScope);
  ForgetOpenOps();
}

TRACERD_API void tracerd_python_optimizer_step(void* optimizer) {
  Step(StepRule::kOptimizer, optimizer);
}

// See ConnectNow. Writes the directory to `out`, without an ending zero, and returns its length.
TRACERD_API size_t tracerd_python_connect(const char* runtime_dir, char* out, size_t size) {
  return ConnectNow(runtime_dir).copy(out, size);
}
}
