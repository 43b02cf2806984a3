#include <cupti_activity.h>
#include <cupti_version.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "proto/clock.h"
#include "tests/cuda_standin/buffers.h"
#include "tests/cuda_standin/standin.h"

namespace standin {
namespace {

using Call = std::pair<bool, uint32_t>;  // is_driver, callback id

constexpr Call kGetDevice{false, 17};
constexpr uint64_t kCallOverheadNs = 1000;
constexpr uint64_t kDeviceBuffers = 3;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

uint64_t RealTime() { return tracerd::abi::ReadClockNs(CLOCK_REALTIME); }

struct State {
  std::mutex lock;
  uint32_t version = FromEnvironment("STANDIN_VERSION", 130001);
  uint32_t next_correlation = FromEnvironment("STANDIN_FIRST_CORRELATION", 1);
  pid_t user = 0;
  bool is_subscribed = false;
  bool needs_forced_flush = false;
  bool has_thread = false;
  std::set<CUpti_ActivityKind> kinds;
  std::set<Call> filtered;
  std::map<Call, std::string> call_names = {{kGetDevice, "cudaGetDevice_v3020"}};
  std::set<std::string> kernel_names;
  CUpti_ActivityThreadIdType thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  // What torch.profiler leaves behind: a clock that is not in nanoseconds.
  CUpti_TimestampCallbackFunc clock = [] { return RealTime() / 3; };
  Buffers buffers;
};

State& Get() {
  static auto* state = new State;
  return *state;
}

void Log(const char* what) {
  const char* path = std::getenv("STANDIN_LOG");
  if (FILE* log = path != nullptr ? std::fopen(path, "a") : nullptr) {
    std::fprintf(log, "%s\n", what);
    std::fclose(log);
  }
}

void CheckCallIsAllowed() {
  if (!StandinDriverWasProbed()) Violation("CUPTI was called before the driver was checked");
  if (is_in_callback) Violation("CUPTI was called from a buffer callback");
}

// The checks that every call but a query makes.
std::unique_lock<std::mutex> Enter(bool needs_subscription = true) {
  CheckCallIsAllowed();
  State& state = Get();
  if (state.user != 0 && state.user != getpid()) Violation("CUPTI was called in a forked child");
  std::unique_lock held(state.lock);
  state.user = getpid();
  if (needs_subscription && !state.is_subscribed) Violation("CUPTI was used without subscribing");
  return held;
}

size_t StrideOf(CUpti_ActivityKind kind) {
  const uint32_t version = Get().version;
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return version >= 130100 ? 224 : version >= 130000 ? 216 : sizeof(CUpti_ActivityKernel9);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return version >= 26 ? 96 : sizeof(CUpti_ActivityMemcpy5);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return sizeof(CUpti_ActivityAPI);
    default:
      return 0;
  }
}

void DeliverFullBuffersForEver() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    const std::lock_guard held(Get().lock);
    Get().buffers.DeliverDue(Buffers::Deliver::kFull, RealTime());
  }
}

template <typename Record>
void Report(const Record& record, uint64_t owner, uint64_t finished) {
  State& state = Get();
  if (!state.kinds.contains(record.kind)) return;
  state.buffers.Add(owner, &record, sizeof(record), StrideOf(record.kind), finished);
}

template <typename Record>
void ReportWork(Record record, CUpti_ActivityKind kind, const StandinWork& work,
                uint32_t correlation) {
  State& state = Get();
  record.kind = kind;
  record.start = state.clock() + kCallOverheadNs;
  record.end = record.start + work.duration_ns;
  record.contextId = 1;
  record.streamId = work.stream;
  record.correlationId = correlation;
  const uint64_t finished = RealTime() + kCallOverheadNs + work.duration_ns;
  Report(record, correlation % kDeviceBuffers, finished);
}

template <typename Copy>
Copy CopyRecord(const StandinWork& work) {
  Copy copy{};
  copy.copyKind = work.copy_kind;
  copy.srcKind = work.source_memory;
  copy.dstKind = work.target_memory;
  copy.bytes = 4096;
  return copy;
}

void ReportWork(const StandinWork& work, uint32_t correlation) {
  if (work.kind == StandinWorkKind::kKernel) {
    CUpti_ActivityKernel9 kernel{};
    kernel.name = Get().kernel_names.insert(work.kernel_name).first->c_str();
    kernel.gridX = 64;
    kernel.blockX = 128;
    kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
    ReportWork(kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, work, correlation);
  } else if (work.kind == StandinWorkKind::kMemset) {
    CUpti_ActivityMemset4 memset{};
    memset.memoryKind = work.target_memory;
    ReportWork(memset, CUPTI_ACTIVITY_KIND_MEMSET, work, correlation);
  } else if (work.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP) {
    ReportWork(CopyRecord<CUpti_ActivityMemcpyPtoP4>(work), CUPTI_ACTIVITY_KIND_MEMCPY2, work,
               correlation);
  } else {
    ReportWork(CopyRecord<CUpti_ActivityMemcpy5>(work), CUPTI_ACTIVITY_KIND_MEMCPY, work,
               correlation);
  }
}

uint32_t NextCorrelation() {
  State& state = Get();
  if (state.next_correlation == 0) ++state.next_correlation;
  return state.next_correlation++;
}

void ReportCall(Call call, uint64_t start, uint32_t correlation) {
  State& state = Get();
  if (state.filtered.contains(call)) return;
  CUpti_ActivityAPI record{};
  record.kind = call.first ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
  record.cbid = call.second;
  record.start = start;
  record.end = state.clock();
  record.processId = getpid();
  record.threadId = state.thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM
                        ? gettid()
                        : static_cast<uint32_t>(pthread_self());
  record.correlationId = correlation;
  Report(record, kDeviceBuffers + gettid(), RealTime());
}

// A real call spends time in the runtime before CUPTI's first stamp, and after its last.
void SpendCallOverhead() {
  for (const uint64_t until = RealTime() + kCallOverheadNs; RealTime() < until;) {
  }
}

CUptiResult Filter(Call call, CUpti_ActivityKind kind, uint8_t enable) {
  const auto held = Enter();
  if (!Get().kinds.contains(kind)) Violation("a filter was set before its kind was enabled");
  enable != 0 ? (void)Get().filtered.erase(call) : (void)Get().filtered.insert(call);
  return CUPTI_SUCCESS;
}

[[gnu::destructor]] void CheckReleasedAtExit() {
  if (Get().user != getpid()) return;
  const std::lock_guard held(Get().lock);
  if (Get().is_subscribed) Violation("the process exited with records that were never flushed");
}

}  // namespace
}  // namespace standin

using namespace standin;  // NOLINT(google-build-using-namespace)

void StandinCall(bool is_driver, uint32_t callback_id, const char* name, const StandinWork* work,
                 size_t count) {
  SpendCallOverhead();
  {
    State& state = Get();
    const std::lock_guard held(state.lock);
    // Recordings have lost these, and a real program makes many.
    ReportCall(kGetDevice, state.clock(), NextCorrelation());
    const uint64_t start = state.clock();
    const uint32_t correlation = NextCorrelation();
    for (size_t i = 0; i < count; ++i) ReportWork(work[i], correlation);
    if (name != nullptr) {
      const Call call{is_driver, callback_id};
      state.call_names.try_emplace(call, std::string(name) + (is_driver ? "" : "_v7000"));
      ReportCall(call, start, correlation);
    }
  }
  SpendCallOverhead();
}

void StandinLaunchKernel(const char* kernel_name, uint64_t duration_ns) {
  const StandinWork work{StandinWorkKind::kKernel, 7, duration_ns, kernel_name, 0, 0, 0};
  StandinCall(false, 211, "cudaLaunchKernel", &work, 1);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUptiResult cuptiGetVersion(uint32_t* version) {
  CheckCallIsAllowed();
  if (version == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *version = Get().version;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text =
      result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  const auto held = Enter(false);
  const auto known = Get().call_names.find({domain == CUPTI_CB_DOMAIN_DRIVER_API, id});
  if (known == Get().call_names.end()) return CUPTI_ERROR_INVALID_PARAMETER;
  *name = known->second.c_str();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc /*callback*/,
                           void* /*user*/) {
  const auto held = Enter(false);
  State& state = Get();
  if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (!StandinDriverIsInitialized()) Violation("CUPTI was started before the program started CUDA");
  if (state.is_subscribed) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  const auto result = static_cast<CUptiResult>(FromEnvironment("STANDIN_SUBSCRIBE_RESULT", 0));
  if (result != CUPTI_SUCCESS) return result;
  state.is_subscribed = true;
  state.buffers.survives_refusal = state.version >= 27;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  if (!std::exchange(state.has_thread, true)) std::thread(DeliverFullBuffersForEver).detach();
  Log("subscribe");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  const auto held = Enter();
  State& state = Get();
  if (handle != reinterpret_cast<CUpti_SubscriberHandle>(&state))
    return CUPTI_ERROR_INVALID_PARAMETER;
  if (!state.kinds.empty()) Violation("unsubscribed with kinds still enabled");
  if (state.needs_forced_flush || !state.buffers.empty())
    Violation("stopped without a forced flush");
  if (state.buffers.dropped != 0) Violation("stopped without reading the count of dropped records");
  if (state.thread_ids != CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT) {
    Violation("the type of thread ids was not restored");
  }
  state.is_subscribed = false;
  Log("unsubscribe");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  const auto held = Enter();
  if (!Get().kinds.empty()) Violation("the type of thread ids changed while a kind was enabled");
  Get().thread_ids = type;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  const auto held = Enter();
  if (clock == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (!Get().kinds.empty()) Violation("the clock changed while a kind was enabled");
  Get().clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
  const auto held = Enter();
  if (on_request == nullptr || on_complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  Get().buffers.on_request = on_request;
  Get().buffers.on_complete = on_complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const auto held = Enter();
  State& state = Get();
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) Violation("KERNEL was enabled, which serialises kernels");
  if (state.buffers.on_request == nullptr) Violation("a kind was enabled before the callbacks");
  if (StrideOf(kind) == 0) return CUPTI_ERROR_INVALID_KIND;
  state.kinds.insert(kind);
  state.needs_forced_flush = true;
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    std::erase_if(state.filtered,
                  [&](Call call) { return call.first == (kind == CUPTI_ACTIVITY_KIND_DRIVER); });
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const auto held = Enter();
  Get().kinds.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
  return Filter({false, id}, CUPTI_ACTIVITY_KIND_RUNTIME, enable);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  return Filter({true, id}, CUPTI_ACTIVITY_KIND_DRIVER, enable);
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  const auto held = Enter();
  State& state = Get();
  if (state.buffers.on_request == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  const bool is_forced = (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0;
  if (is_forced && !state.kinds.empty()) Violation("a forced flush in mid-capture spoils records");
  state.buffers.DeliverDue(is_forced ? Buffers::Deliver::kAll : Buffers::Deliver::kFinished,
                           RealTime());
  if (is_forced) state.needs_forced_flush = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/,
                                              size_t* dropped) {
  const auto held = Enter();
  if (dropped == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *dropped = std::exchange(Get().buffers.dropped, 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes,
                                       CUpti_Activity** record) {
  if (buffer == nullptr || record == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + StrideOf((*record)->kind);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (StrideOf(reinterpret_cast<CUpti_Activity*>(next)->kind) == 0) {
    Violation("records were read past the valid size");
  }
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() { Violation("cuptiFinalize was called, which is not safe here"); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
