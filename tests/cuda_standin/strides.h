#pragma once

#include <cupti_activity.h>

#include <cstddef>
#include <cstdint>

namespace standin {

// The size of a record in that version of CUPTI's API, or 0 for a kind that the stand-in lacks.
constexpr size_t StrideOf(CUpti_ActivityKind kind, uint32_t version) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return version >= 130100 ? 224 : version >= 130000 ? 216 : 208;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return version >= 26 ? 96 : 88;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return 96;
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return 88;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return 40;
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      return version >= 26 ? 56 : 40;
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
      return version >= 26 ? 56 : 24;
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
      return version >= 22 ? 56 : 40;
    default:
      return 0;
  }
}

}  // namespace standin
