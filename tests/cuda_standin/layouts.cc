// Compiled against each set of CUPTI's headers: the records that this version really delivers must
// start as the agent expects, and have the sizes that the stand-in gives them.
#include "agent/cupti/layouts.h"

#include <cupti_version.h>

#include "tests/cuda_standin/strides.h"

namespace tracerd::agent::cupti {
namespace {

template <typename Record>
constexpr bool HasStride(CUpti_ActivityKind kind) {
  return sizeof(Record) == standin::StrideOf(kind, CUPTI_API_VERSION);
}

#ifdef TRACERD_EXPECTED_CUPTI
static_assert(CUPTI_API_VERSION == TRACERD_EXPECTED_CUPTI, "the wrong headers were found");
#endif
static_assert(HasStride<PeerMemcpy>(CUPTI_ACTIVITY_KIND_MEMCPY2) &&
              HasStride<Memset>(CUPTI_ACTIVITY_KIND_MEMSET) &&
              HasStride<Call>(CUPTI_ACTIVITY_KIND_RUNTIME));

#if CUPTI_API_VERSION >= 130000
static_assert(kIsKernel<CUpti_ActivityKernel10> && kIsTransfer<CUpti_ActivityMemcpy6> &&
              kIsWait<CUpti_ActivitySynchronization2> && kIsEventRecord<CUpti_ActivityCudaEvent2> &&
              kIsOverhead<CUpti_ActivityOverhead3> &&
              offsetof(CUpti_ActivityOverhead3, overheadData) == kOverheadDataOffset);
static_assert(HasStride<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY) &&
              HasStride<CUpti_ActivitySynchronization2>(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) &&
              HasStride<CUpti_ActivityCudaEvent2>(CUPTI_ACTIVITY_KIND_CUDA_EVENT) &&
              HasStride<CUpti_ActivityOverhead3>(CUPTI_ACTIVITY_KIND_OVERHEAD));
static_assert(CUPTI_API_VERSION >= 130100 ||
              HasStride<CUpti_ActivityKernel10>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
#elif CUPTI_API_VERSION == 18
static_assert(HasStride<Kernel>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) &&
              HasStride<Memcpy>(CUPTI_ACTIVITY_KIND_MEMCPY) &&
              HasStride<Wait>(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) &&
              HasStride<EventRecord>(CUPTI_ACTIVITY_KIND_CUDA_EVENT) &&
              HasStride<Overhead>(CUPTI_ACTIVITY_KIND_OVERHEAD));
#endif

}  // namespace
}  // namespace tracerd::agent::cupti
