// Does, from inside a torch job, what only C++ can. The tests compile it against the job's torch.
#include <ATen/record_function.h>
#ifdef TRACERD_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <array>

extern "C" void RecordEdgeScope(void (*inside)()) {
  RECORD_EDGE_SCOPE_WITH_DEBUG_HANDLE_AND_INPUTS("edge", 42, c10::ArrayRef<const c10::IValue>());
  inside();
}

extern "C" void RecordUserScope() { RECORD_USER_SCOPE("user"); }

#ifdef TRACERD_WITH_CUDA
namespace allocator = c10::cuda::CUDACachingAllocator;

static allocator::AllocatorTraceTracker& Tracker() {
  static allocator::AllocatorTraceTracker tracker;
  return tracker;
}

// With no GPU the real allocator has no device to attach a tracker to. Every virtual function of
// this one takes a tracker, which is all that it will be asked to do.
extern "C" void ReplaceCudaAllocator() {
  using Attach = void (*)(void*, allocator::AllocatorTraceTracker);
  static std::array<Attach, 256> functions;
  functions.fill(
      [](void*, allocator::AllocatorTraceTracker given) { Tracker() = std::move(given); });
  static const Attach* object = functions.data();
  allocator::allocator = reinterpret_cast<allocator::CUDAAllocator*>(&object);
}

extern "C" void ReportCudaMemory(bool is_free, int8_t device, size_t address, size_t size) {
  using Entry = allocator::TraceEntry;
  const auto actions = is_free ? std::array{Entry::FREE_REQUESTED, Entry::FREE_COMPLETED}
                               : std::array{Entry::SEGMENT_ALLOC, Entry::ALLOC};
  for (const auto action : actions) Tracker()(Entry(action, device, address, size, nullptr, {}, 0));
}
#endif
