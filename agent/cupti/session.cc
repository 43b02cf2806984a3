#include "agent/cupti/session.h"

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "agent/core/ring_writer.h"

namespace tracerd::agent::cupti {
namespace {

// Not CUPTI_ACTIVITY_KIND_KERNEL, which makes kernels run one at a time.
constexpr std::array kKinds = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
};

// Kernels are still of use without these.
constexpr std::array kExtraKinds = {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                    CUPTI_ACTIVITY_KIND_CUDA_EVENT, CUPTI_ACTIVITY_KIND_OVERHEAD};
// From CUDA 12.8 an event's record has a time from the device, which the job pays for.
constexpr uint32_t kFirstVersionThatTimesEvents = 26;

// How long a stop waits for running kernels. It never synchronises the device, which could block,
// or spoil a graph capture.
constexpr std::chrono::seconds kStopDeadline(1);

// Older versions can crash when a request for a buffer is refused.
constexpr uint32_t kFirstVersionThatTakesRefusal = 27;

// CUPTI's callbacks take no argument of ours and cannot be withdrawn, so these are never destroyed.
BufferPool& Pool() {
  static auto* pool = new BufferPool;
  return *pool;
}
std::atomic<bool> may_refuse;
std::atomic<void (*)()> notify_filled;

void CUPTIAPI OnBufferRequested(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = Pool().Lend(may_refuse);
  *size = *buffer != nullptr ? BufferPool::kBufferBytes : 0;
  *max_records = 0;
}

void CUPTIAPI OnBufferCompleted(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                                size_t /*size*/, size_t valid_bytes) {
  Pool().Return(buffer, valid_bytes);
  notify_filled.load()();
}

// On the job's thread, so inside the op that is being captured. Instantiating a graph clones its
// nodes, and a replay's records name the clones.
void CUPTIAPI OnGraphNode(void* library, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  if (domain != CUPTI_CB_DOMAIN_RESOURCE || (gate.sources & kSourceGpu) == 0) return;
  const void* descriptor = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
  if (descriptor == nullptr) return;
  const auto& graph = *static_cast<const CUpti_GraphData*>(descriptor);
  const auto id_of = static_cast<const Library*>(library)->graph_node_id;
  uint64_t node = 0;
  uint64_t original = 0;
  if (id_of(graph.node, &node) != CUPTI_SUCCESS ||
      (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED &&
       id_of(graph.originalNode, &original) != CUPTI_SUCCESS)) {
    return;
  }
  this_thread_ring.Write(4, IfDropped::kNotCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kGraphNode, 4);
    record[1] = Stamp();
    record[2] = node;
    record[3] = original;
  });
}

// CUPTI's default, registered all the same because torch.profiler leaves another clock behind.
uint64_t CUPTIAPI RealTime() { return abi::ReadClockNs(CLOCK_REALTIME); }

std::string Explain(const Library& library, CUptiResult result) {
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ||
      result == CUPTI_ERROR_NOT_COMPATIBLE) {
    return "another profiler (torch.profiler, Nsight or cuda-gdb) holds CUPTI in this process; "
           "run the job without it";
  }
  const char* text = "an unknown error";
  library.result_string(result, &text);
  return std::string("CUPTI did not start (") + text +
         "); check that a GPU is visible and that the driver is as new as the job's CUDA";
}

}  // namespace

Session::Session(const Library& library, void (*on_filled)())
    : library_(library), forwarder_(library) {
  may_refuse = library.version >= kFirstVersionThatTakesRefusal;
  notify_filled = on_filled;
}

std::string Session::Start() {
  // Subscribing is how CUPTI's clients agree on an owner.
  CUptiResult result =
      library_.subscribe(&subscriber_, OnGraphNode, const_cast<Library*>(&library_));
  if (result != CUPTI_SUCCESS) return Explain(library_, result);
  result = Configure();
  if (result == CUPTI_SUCCESS) return {};
  DisableKinds();
  LetGo();
  return Explain(library_, result);
}

CUptiResult Session::Configure() {
  CUptiResult result = library_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result == CUPTI_SUCCESS) result = library_.register_clock(RealTime);
  if (result == CUPTI_SUCCESS) {
    result = library_.register_buffers(OnBufferRequested, OnBufferCompleted);
  }
  for (const CUpti_ActivityKind kind : kKinds) {
    if (result == CUPTI_SUCCESS) result = library_.enable(kind);
  }
  if (result == CUPTI_SUCCESS) EnableExtras();
  // After the kinds, since enabling a kind resets its filters.
  if (result == CUPTI_SUCCESS && library_.enable_runtime_call != nullptr &&
      library_.enable_driver_call != nullptr) {
    for (const uint32_t id : kNoisyRuntimeCalls) library_.enable_runtime_call(id, 0);
    for (const uint32_t id : kNoisyDriverCalls) library_.enable_driver_call(id, 0);
  }
  return result;
}

void Session::EnableExtras() const {
  const bool events_are_untimed = library_.enable_event_times != nullptr
                                      ? library_.enable_event_times(0) == CUPTI_SUCCESS
                                      : library_.version < kFirstVersionThatTimesEvents;
  for (const CUpti_ActivityKind kind : kExtraKinds) {
    if (kind != CUPTI_ACTIVITY_KIND_CUDA_EVENT || events_are_untimed) library_.enable(kind);
  }
  for (const auto id :
       {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
    library_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
}

void Session::ForwardFilled() {
  for (const BufferPool::Filled& buffer : Pool().TakeFilled()) {
    forwarder_.Forward(buffer.data, buffer.bytes);
    Pool().Recycle(buffer.data);
  }
}

void Session::Flush() {
  library_.flush(0);
  ForwardFilled();
  size_t dropped = 0;
  if (library_.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped != 0) {
    CountLoss(abi::Loss::kDeviceDropped, dropped);
  }
}

std::string Session::Stop() {
  DisableKinds();
  const auto deadline = std::chrono::steady_clock::now() + kStopDeadline;
  for (Flush(); Pool().CountLent() != 0 && std::chrono::steady_clock::now() < deadline; Flush()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  LetGo();
  if (Pool().CountLent() == 0) return {};
  return "CUPTI kept some of its buffers, so device events are missing; another profiler in the "
         "job probably took it over";
}

void Session::DisableKinds() const {
  for (const CUpti_ActivityKind kind : kKinds) library_.disable(kind);
  for (const CUpti_ActivityKind kind : kExtraKinds) library_.disable(kind);
}

// No cuptiFinalize: it is only safe after a device synchronisation, and has crashed with graphs.
void Session::LetGo() {
  library_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  Flush();
  library_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);  // torch.profiler assumes it
  library_.unsubscribe(subscriber_);
  Pool().ReleaseIdle();
}

}  // namespace tracerd::agent::cupti
