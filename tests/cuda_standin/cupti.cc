#include <cupti_activity.h>
#include <cupti_version.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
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
#include "tests/cuda_standin/caller.h"
#include "tests/cuda_standin/standin.h"
#include "tests/cuda_standin/strides.h"

namespace standin {
namespace {

using Call = std::pair<bool, uint32_t>;  // is_driver, callback id

constexpr Call kGetDevice{false, 17};
constexpr uint64_t kCallOverheadNs = 1000;
constexpr uint64_t kDeviceBuffers = 3;
constexpr uint64_t kShortestHangNs = 500'000'000;

thread_local bool is_kinetos_call = false;
thread_local bool is_at_end_of_call = false;

uint64_t RealTime() { return tracerd::abi::ReadClockNs(CLOCK_REALTIME); }

// What torch.profiler leaves behind: a clock that is not in nanoseconds.
uint64_t ForeignClock() { return RealTime() / 3; }

// Null unless STANDIN_REAL_CUPTI names a library.
template <typename Function>
Function* FindInRealCupti(const char* name) {
  const char* path = std::getenv("STANDIN_REAL_CUPTI");
  if (path == nullptr) return nullptr;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) Violation("STANDIN_REAL_CUPTI names no libcupti");
  return reinterpret_cast<Function*>(function);
}

uint32_t ChooseVersion() {
  uint32_t version = FromEnvironment("STANDIN_VERSION", 130001);
  if (auto* ask = FindInRealCupti<decltype(cuptiGetVersion)>("cuptiGetVersion")) ask(&version);
  return version;
}

struct State {
  std::mutex lock;
  uint32_t version = ChooseVersion();
  bool has_buffers_per_thread = FromEnvironment("STANDIN_PER_THREAD", 0) != 0;
  uint32_t next_correlation = FromEnvironment("STANDIN_FIRST_CORRELATION", 1);
  pid_t user = 0;
  bool is_subscribed = false;
  bool is_kinetos = false;  // the subscription
  bool reports_fruitless_polls = true;
  bool calls_back_at_each_call = false;
  int clock_registrations = 0;
  std::atomic<int> subscriptions = 0;
  bool needs_forced_flush = false;
  bool has_thread = false;
  std::set<CUpti_ActivityKind> kinds;
  std::set<Call> filtered;
  std::map<Call, std::string> call_names = {{kGetDevice, "cudaGetDevice_v3020"}};
  std::set<std::string, std::less<>> kernel_names;
  CUpti_CallbackFunc callback = nullptr;
  void* callback_data = nullptr;
  std::set<CUpti_CallbackId> resource_callbacks;
  // CUDA 12.8 and 12.9 offer no way to turn that off.
  bool times_events = version >= 26 && version < 130000;
  CUpti_ActivityThreadIdType thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  CUpti_TimestampCallbackFunc clock = ForeignClock;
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

// Kineto is there as the real neighbour, and is not judged.
void Forbid(bool is_broken, const char* what) {
  if (is_broken && !is_kinetos_call) Violation(what);
}

// Inlined, like those that call it, so that the return address is the client's.
[[gnu::always_inline]] inline void CheckCallIsAllowed() {
  is_kinetos_call = IsKineto(__builtin_return_address(0));
  Forbid(!StandinDriverWasProbed(), "CUPTI was called before the driver was checked");
  if (is_in_callback) Violation("CUPTI was called from a buffer callback");
}

// The checks that every call but a query makes.
[[gnu::always_inline]] inline std::unique_lock<std::mutex> Enter(bool needs_subscription = true) {
  CheckCallIsAllowed();
  State& state = Get();
  if (state.user != 0 && state.user != getpid()) Violation("CUPTI was called in a forked child");
  std::unique_lock held(state.lock);
  state.user = getpid();
  Forbid(needs_subscription && !state.is_subscribed, "CUPTI was used without subscribing");
  return held;
}

// Without the stand-in's lock, so that the job goes on meanwhile.
void SpendStartUp() {
  static std::atomic<bool> is_warm;
  StandinPassDriverLock();
  if (!is_warm.exchange(true))
    std::this_thread::sleep_for(std::chrono::milliseconds(FromEnvironment("STANDIN_START_MS", 0)));
  const char* signal = std::getenv("STANDIN_START_AFTER");
  while (signal != nullptr && access(signal, F_OK) != 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

// A copy of the stand-in takes the version in its file's name for the CUDA that it came with.
bool IsTooNewForDriver() {
  return StandinDriverMajor() < 13 && FileOf(&kDeviceBuffers).ends_with(".so.13");
}

void CallBackAtEndOfCall() {
  State& state = Get();
  std::unique_lock held(state.lock);
  if (!state.calls_back_at_each_call) return;
  const auto [callback, user] = std::pair(state.callback, state.callback_data);
  held.unlock();
  CUpti_CallbackData data{};
  for (const auto site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    data.callbackSite = site;
    is_at_end_of_call = site == CUPTI_API_EXIT;
    callback(user, CUPTI_CB_DOMAIN_RUNTIME_API, 211, &data);
  }
  is_at_end_of_call = false;
}

void EndSubscription(const char* how) {
  State& state = Get();
  Forbid(!state.kinds.empty(), "unsubscribed with kinds still enabled");
  Forbid(state.needs_forced_flush || !state.buffers.empty(), "stopped without a forced flush");
  Forbid(state.buffers.dropped != 0, "stopped without reading the count of dropped records");
  Forbid(state.thread_ids != CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT,
         "the type of thread ids was not restored");
  Forbid(!state.reports_fruitless_polls, "the reports of polls were not restored");
  state.is_subscribed = state.calls_back_at_each_call = false;
  state.resource_callbacks.clear();
  Log(how);
}

size_t StrideOf(CUpti_ActivityKind kind) { return standin::StrideOf(kind, Get().version); }

void DeliverFullBuffersForEver() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    const std::lock_guard held(Get().lock);
    Get().buffers.DeliverDue(Buffers::Deliver::kFull, RealTime());
  }
}

template <typename Record>
bool Report(const Record& record, uint64_t owner, uint64_t finished) {
  State& state = Get();
  const size_t stride = StrideOf(record.kind);
  return state.kinds.contains(record.kind) &&
         state.buffers.Add(owner, &record, std::min(sizeof(record), stride), stride, finished);
}

struct Launch {
  uint32_t correlation;
  uint64_t stamp;
  uint64_t real_time;
};

template <typename Record>
void ReportWork(Record record, CUpti_ActivityKind kind, const StandinWork& work,
                const Launch& launch) {
  record.kind = kind;
  if (work.has_times) {
    record.start = launch.stamp + work.delay_ns;
    record.end = record.start + work.duration_ns;
  }
  record.deviceId = work.device;
  record.contextId = work.device + 1;
  record.streamId = work.stream;
  record.correlationId = launch.correlation;
  record.graphId = work.graph_node >> 32;
  record.graphNodeId = work.graph_node;
  const uint64_t owner = Get().has_buffers_per_thread ? kDeviceBuffers + gettid()
                                                      : launch.correlation % kDeviceBuffers;
  Report(record, owner, launch.real_time + work.delay_ns + work.duration_ns);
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

const char* InternKernelName(std::string_view name) {
  auto& names = Get().kernel_names;
  const auto known = names.find(name);
  return (known != names.end() ? known : names.emplace(name).first)->c_str();
}

void ReportWork(const StandinWork& work, const Launch& launch) {
  if (work.kind == StandinWorkKind::kKernel) {
    CUpti_ActivityKernel9 kernel{};
    kernel.name = InternKernelName(work.kernel_name);
    kernel.gridX = work.grid[0];
    kernel.gridY = work.grid[1];
    kernel.gridZ = work.grid[2];
    kernel.blockX = work.block[0];
    kernel.blockY = work.block[1];
    kernel.blockZ = work.block[2];
    kernel.registersPerThread = work.registers;
    kernel.staticSharedMemory = work.shared_bytes / 2;
    kernel.dynamicSharedMemory = work.shared_bytes - kernel.staticSharedMemory;
    ReportWork(kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, work, launch);
  } else if (work.kind == StandinWorkKind::kMemset) {
    CUpti_ActivityMemset4 memset{};
    memset.memoryKind = work.target_memory;
    ReportWork(memset, CUPTI_ACTIVITY_KIND_MEMSET, work, launch);
  } else if (work.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP) {
    ReportWork(CopyRecord<CUpti_ActivityMemcpyPtoP4>(work), CUPTI_ACTIVITY_KIND_MEMCPY2, work,
               launch);
  } else {
    ReportWork(CopyRecord<CUpti_ActivityMemcpy5>(work), CUPTI_ACTIVITY_KIND_MEMCPY, work, launch);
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

// A runtime call, with the record that `make` gives for its start and its correlation id.
template <typename Make>
void CallWithRecord(uint32_t callback_id, const char* name, Make make) {
  State& state = Get();
  const std::lock_guard held(state.lock);
  const uint64_t start = state.clock();
  const uint32_t correlation = NextCorrelation();
  const auto record = make(start, correlation);
  // Waits and recordings go to different buffers, so that either may arrive first.
  Report(record, record.kind % kDeviceBuffers, 0);
  state.call_names.try_emplace({false, callback_id}, name);
  ReportCall({false, callback_id}, start, correlation);
}

[[gnu::always_inline]] inline CUptiResult Filter(Call call, CUpti_ActivityKind kind,
                                                 uint8_t enable) {
  const auto held = Enter();
  Forbid(!Get().kinds.contains(kind), "a filter was set before its kind was enabled");
  enable != 0 ? (void)Get().filtered.erase(call) : (void)Get().filtered.insert(call);
  return CUPTI_SUCCESS;
}

[[gnu::destructor]] void CheckReleasedAtExit() {
  if (Get().user != getpid()) return;
  const std::lock_guard held(Get().lock);
  if ((Get().is_subscribed && !Get().is_kinetos) || Get().needs_forced_flush)
    Violation("the process exited with records that were never flushed");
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
    const Launch launch{correlation, start, RealTime()};
    for (size_t i = 0; i < count; ++i) ReportWork(work[i], launch);
    if (name != nullptr) {
      const Call call{is_driver, callback_id};
      state.call_names.try_emplace(call, std::string(name) + (is_driver ? "" : "_v7000"));
      ReportCall(call, start, correlation);
    }
  }
  CallBackAtEndOfCall();
  SpendCallOverhead();
}

void StandinLaunchKernel(const char* kernel_name, uint64_t duration_ns) {
  const StandinWork work{StandinWorkKind::kKernel, 7, duration_ns, kernel_name, 0, 0, 0};
  StandinCall(false, 211, "cudaLaunchKernel", &work, 1);
}

void StandinRecordEvent(uint32_t stream, uint32_t event) {
  CallWithRecord(135, "cudaEventRecord_v3020", [&](uint64_t /*start*/, uint32_t correlation) {
    return CUpti_ActivityCudaEvent{
        CUPTI_ACTIVITY_KIND_CUDA_EVENT, correlation, 1, stream, event, 0};
  });
}

void StandinWait(uint32_t kind, uint32_t stream, uint32_t event) {
  CallWithRecord(147, "cudaStreamWaitEvent_v3020", [&](uint64_t start, uint32_t correlation) {
    return CUpti_ActivitySynchronization{CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                         static_cast<CUpti_ActivitySynchronizationType>(kind),
                                         start,
                                         Get().clock(),
                                         correlation,
                                         1,
                                         stream,
                                         event};
  });
}

void StandinPoll(uint32_t event, bool is_done) {
  CallWithRecord(138, "cudaEventQuery_v3020", [&](uint64_t start, uint32_t correlation) {
    const bool is_reported = is_done || Get().reports_fruitless_polls;
    return CUpti_ActivitySynchronization{
        is_reported ? CUPTI_ACTIVITY_KIND_SYNCHRONIZATION : CUPTI_ACTIVITY_KIND_INVALID,
        CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE,
        start,
        Get().clock(),
        correlation,
        1,
        UINT32_MAX,
        event};
  });
}

void StandinLaunchGraph(uint64_t first_node, size_t nodes) {
  if (Get().subscriptions > 1 && FromEnvironment("STANDIN_MISSES_OLD_GRAPHS", 0) != 0) nodes = 0;
  std::vector<StandinWork> work(nodes, {StandinWorkKind::kKernel, 7, 1000, "node", 0, 0, 0});
  for (StandinWork& piece : work) piece.graph_node = first_node++;
  StandinCall(false, 311, "cudaGraphLaunch", work.data(), work.size());
}

void StandinReplaceClock() {
  const std::lock_guard held(Get().lock);
  Get().clock = ForeignClock;
}

int StandinClockRegistrations() {
  const std::lock_guard held(Get().lock);
  return Get().clock_registrations;
}

bool StandinRecordsCalls() {
  const std::lock_guard held(Get().lock);
  return Get().kinds.contains(CUPTI_ACTIVITY_KIND_RUNTIME) || !Get().resource_callbacks.empty();
}

void StandinOverhead(uint32_t kind) {
  State& state = Get();
  const std::lock_guard held(state.lock);
  CUpti_ActivityOverhead3 overhead{};
  overhead.kind = CUPTI_ACTIVITY_KIND_OVERHEAD;
  overhead.overheadKind = static_cast<CUpti_ActivityOverheadKind>(kind);
  overhead.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
  overhead.objectId.pt.threadId = gettid();
  overhead.start = state.clock();
  overhead.end = overhead.start + 5000;
  // A sanitizer build shows if the client does not free it.
  overhead.overheadData = state.version >= 22 ? std::malloc(16) : nullptr;
  if (!Report(overhead, 0, 0)) std::free(overhead.overheadData);
}

void StandinGraphNode(uint64_t node, uint64_t original) {
  State& state = Get();
  const CUpti_CallbackId id =
      original != 0 ? CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED : CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED;
  CUpti_GraphData graph{};
  graph.node = reinterpret_cast<CUgraphNode>(&node);
  graph.originalNode = original != 0 ? reinterpret_cast<CUgraphNode>(&original) : nullptr;
  CUpti_ResourceData resource{};
  resource.resourceDescriptor = &graph;
  SpendCallOverhead();
  if (const std::lock_guard held(state.lock); state.resource_callbacks.contains(id)) {
    state.callback(state.callback_data, CUPTI_CB_DOMAIN_RESOURCE, id, &resource);
  }
  SpendCallOverhead();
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

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                           void* user) {
  SpendStartUp();
  const auto held = Enter(false);
  State& state = Get();
  if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  Forbid(!StandinDriverIsInitialized() && !StandinIsInjecting(),
         "CUPTI was started before the program started CUDA");
  if (IsTooNewForDriver()) return CUPTI_ERROR_NOT_INITIALIZED;
  if (state.is_subscribed) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  const auto result = static_cast<CUptiResult>(FromEnvironment("STANDIN_SUBSCRIBE_RESULT", 0));
  if (result != CUPTI_SUCCESS) return result;
  state.is_subscribed = true;
  ++state.subscriptions;
  state.is_kinetos = is_kinetos_call;
  state.callback = callback;
  state.callback_data = user;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  Log(is_kinetos_call ? "kineto-subscribe" : "subscribe");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  const auto held = Enter();
  State& state = Get();
  if (handle != reinterpret_cast<CUpti_SubscriberHandle>(&state))
    return CUPTI_ERROR_INVALID_PARAMETER;
  EndSubscription("unsubscribe");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const auto held = Enter();
  State& state = Get();
  if (handle != reinterpret_cast<CUpti_SubscriberHandle>(&state))
    return CUPTI_ERROR_INVALID_PARAMETER;
  Forbid(domain != CUPTI_CB_DOMAIN_RESOURCE, "a callback on every CUDA call was enabled");
  if (is_kinetos_call) return CUPTI_SUCCESS;
  Forbid(state.is_kinetos, "another client's subscription was used");
  enable != 0 ? (void)state.resource_callbacks.insert(id)
              : (void)state.resource_callbacks.erase(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle /*handle*/,
                              CUpti_CallbackDomain domain) {
  const auto held = Enter();
  Forbid(!Get().kinds.empty(), "a callback on every CUDA call was enabled in mid-capture");
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) Get().calls_back_at_each_call = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t enable) {
  const auto held = Enter();
  if (Get().version < 26) return CUPTI_ERROR_NOT_SUPPORTED;
  Get().reports_fruitless_polls = enable != 0;
  return CUPTI_SUCCESS;
}

// Only Kineto calls these three, and needs no effect of them.
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute /*attribute*/, size_t* /*size*/,
                                      void* /*value*/) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind /*kind*/,
                                                   uint64_t /*id*/) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind /*kind*/,
                                                  uint64_t* /*id*/) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  if (node == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = *reinterpret_cast<uint64_t*>(node);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t enable) {
  const auto held = Enter();
  if (Get().version >= 26 && Get().version < 130000) return CUPTI_ERROR_NOT_SUPPORTED;
  Get().times_events = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  const auto held = Enter();
  Forbid(!Get().kinds.empty(), "the type of thread ids changed while a kind was enabled");
  Get().thread_ids = type;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  const auto held = Enter();
  if (clock == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  Forbid(!Get().kinds.empty(), "the clock changed while a kind was enabled");
  ++Get().clock_registrations;
  Get().clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
  const auto held = Enter();
  if (on_request == nullptr || on_complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  Get().buffers.survives_refusal = Get().version >= 27;
  if (!std::exchange(Get().has_thread, true)) std::thread(DeliverFullBuffersForEver).detach();
  Get().buffers.on_request = on_request;
  Get().buffers.on_complete = on_complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const auto held = Enter();
  State& state = Get();
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) Violation("KERNEL was enabled, which serialises kernels");
  Forbid(state.buffers.on_request == nullptr, "a kind was enabled before the callbacks");
  Forbid(kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT && state.times_events,
         "events were timed on the device, which slows the job");
  if (StrideOf(kind) == 0) return is_kinetos_call ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_KIND;
  state.kinds.insert(kind);
  state.needs_forced_flush |= !is_kinetos_call;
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
  Forbid(is_forced && !state.kinds.empty() &&
             !state.buffers.HasOneLentBefore(RealTime() - kShortestHangNs),
         "a forced flush in mid-capture spoils records, and nothing hangs");
  state.buffers.DeliverDue(is_forced ? Buffers::Deliver::kAll : Buffers::Deliver::kFinished,
                           RealTime());
  if (is_forced && state.kinds.empty()) state.needs_forced_flush = false;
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
  static auto* const kReal =
      FindInRealCupti<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
  if (kReal != nullptr) return kReal(buffer, valid_bytes, record);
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

CUptiResult cuptiFinalize() {
  if (!is_at_end_of_call) Violation("cuptiFinalize was called, which is not safe here");
  const auto held = Enter();
  EndSubscription("finalize");
  Get().clock = ForeignClock;
  return CUPTI_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
