#include "agent/cupti/session.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "agent/core/gate.h"
#include "agent/cupti/subscription.h"

namespace tracerd::agent::cupti {
namespace {

// Not CUPTI_ACTIVITY_KIND_KERNEL, which makes kernels run one at a time.
constexpr std::array kWorkKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                   CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2,
                                   CUPTI_ACTIVITY_KIND_MEMSET};
constexpr std::array kCallKinds = {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER};
// Calls are still of use without these.
constexpr std::array kExtraKinds = {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                    CUPTI_ACTIVITY_KIND_CUDA_EVENT, CUPTI_ACTIVITY_KIND_OVERHEAD};
// From CUDA 12.8 an event's record has a time from the device, which the job pays for.
constexpr uint32_t kFirstVersionThatTimesEvents = 26;

// How long running kernels are waited for, in nanoseconds. The agent never synchronises the device,
// which could block, or spoil a graph capture.
constexpr int64_t kPatience = 1'000'000'000;

// Older versions can crash when a request for a buffer is refused.
constexpr uint32_t kFirstVersionThatTakesRefusal = 27;

// CUPTI's callbacks take no argument of ours and cannot be withdrawn, so these are never destroyed.
BufferPool& Pool() {
  static auto* pool = new BufferPool;
  return *pool;
}
std::atomic<bool> may_refuse;
std::atomic<pid_t> owner;  // a forked child may have inherited the pool's lock held
std::atomic<void (*)()> notify_filled;

void CUPTIAPI OnBufferRequested(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = owner == getpid() ? Pool().Lend(may_refuse) : nullptr;
  *size = *buffer != nullptr ? BufferPool::kBufferBytes : 0;
  *max_records = 0;
}

void CUPTIAPI OnBufferCompleted(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                                size_t /*size*/, size_t valid_bytes) {
  if (owner != getpid()) return;
  Pool().Return(buffer, valid_bytes);
  notify_filled.load()();
}

// CUPTI's default, registered all the same because torch.profiler leaves another clock behind.
uint64_t CUPTIAPI RealTime() { return abi::ReadClockNs(CLOCK_REALTIME); }

int64_t Now() { return abi::ReadClockNs(CLOCK_MONOTONIC); }

}  // namespace

Session::Session(const Library& library, void (*on_filled)())
    : library_(library), forwarder_(library) {
  may_refuse = library.version >= kFirstVersionThatTakesRefusal;
  notify_filled = on_filled;
  owner = getpid();
  // What came back after the last session points into a CUPTI that may have been unloaded since.
  for (const BufferPool::Filled& buffer : Pool().TakeFilled()) Pool().Recycle(buffer.data);
}

CUptiResult Session::Start(bool sets_clock) {
  CUptiResult result = library_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result == CUPTI_SUCCESS && sets_clock) result = library_.register_clock(RealTime);
  if (result == CUPTI_SUCCESS)
    result = library_.register_buffers(OnBufferRequested, OnBufferCompleted);
  for (const CUpti_ActivityKind kind : kWorkKinds) {
    if (result == CUPTI_SUCCESS) result = library_.enable(kind);
  }
  if (result != CUPTI_SUCCESS) Stop();
  return result;
}

CUptiResult Session::RecordCalls(bool is_on) {
  if (is_on == records_calls_) return CUPTI_SUCCESS;
  CUptiResult result = CUPTI_SUCCESS;
  for (const CUpti_ActivityKind kind : kCallKinds) {
    if (is_on && result == CUPTI_SUCCESS) result = library_.enable(kind);
  }
  records_calls_ = is_on && result == CUPTI_SUCCESS;
  if (!records_calls_) {
    DisableCalls();
    return result;
  }
  const bool events_are_untimed = library_.enable_event_times != nullptr
                                      ? library_.enable_event_times(0) == CUPTI_SUCCESS
                                      : library_.version < kFirstVersionThatTimesEvents;
  if (library_.enable_fruitless_polls != nullptr) library_.enable_fruitless_polls(0);
  for (const CUpti_ActivityKind kind : kExtraKinds) {
    if (kind != CUPTI_ACTIVITY_KIND_CUDA_EVENT || events_are_untimed) library_.enable(kind);
  }
  subscription::WatchGraphNodes(true);
  // After the kinds, since enabling a kind resets its filters.
  if (library_.enable_runtime_call != nullptr && library_.enable_driver_call != nullptr) {
    for (const uint32_t id : kNoisyRuntimeCalls) library_.enable_runtime_call(id, 0);
    for (const uint32_t id : kNoisyDriverCalls) library_.enable_driver_call(id, 0);
  }
  return result;
}

void Session::DisableCalls() const {
  subscription::WatchGraphNodes(false);
  for (const CUpti_ActivityKind kind : kCallKinds) library_.disable(kind);
  for (const CUpti_ActivityKind kind : kExtraKinds) library_.disable(kind);
  if (library_.enable_fruitless_polls != nullptr) library_.enable_fruitless_polls(1);
}

void Session::ForwardFilled(bool is_forced) {
  for (const BufferPool::Filled& buffer : Pool().TakeFilled()) {
    forwarder_.Forward(buffer, is_forced);
    Pool().Recycle(buffer.data);
  }
}

void Session::CountDropped() const {
  size_t dropped = 0;
  if (library_.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped != 0) {
    CountLoss(abi::Loss::kDeviceDropped, dropped);
  }
}

void Session::Flush() {
  library_.flush(0);
  ForwardFilled();
  CountDropped();
}

bool Session::ForceFlush() {
  library_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  ForwardFilled(true);
  CountDropped();
  return forwarder_.ForwardUnfinished();
}

bool Session::CatchUp() {
  const int64_t began = Now();
  for (Flush(); Pool().IsAnyOutSince(began); Flush()) {
    if (Now() - began > kPatience) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  ForwardFilled();  // CUPTI's own thread may have returned the last one
  return true;
}

bool Session::CutHungWorkShort() {
  Flush();
  return Pool().IsAnyOutSince(Now() - kPatience) && ForceFlush();
}

bool Session::Stop() {
  for (const CUpti_ActivityKind kind : kWorkKinds) library_.disable(kind);
  RecordCalls(false);
  CatchUp();
  ForceFlush();
  library_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);  // torch.profiler assumes it
  Pool().ReleaseIdle();
  const bool has_all = !Pool().IsAnyOutSince(Now());
  Pool().GiveUpOnLent();
  return has_all;
}

}  // namespace tracerd::agent::cupti
