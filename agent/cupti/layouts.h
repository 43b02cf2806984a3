// The CUPTI records that the agent reads. Later versions only append fields, so the layouts of
// CUDA 12.1 read them all. The tests compile this against the 12.1 headers too.
#pragma once

#include <cupti_activity.h>

#include <cstddef>

namespace tracerd::agent::cupti {

using Kernel = CUpti_ActivityKernel9;
using Memcpy = CUpti_ActivityMemcpy5;
using PeerMemcpy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;
using Call = CUpti_ActivityAPI;
using Wait = CUpti_ActivitySynchronization;
using EventRecord = CUpti_ActivityCudaEvent;
using Overhead = CUpti_ActivityOverhead;

// Overhead3, of CUDA 12.4, adds a pointer that we must free.
inline constexpr uint32_t kFirstVersionWithOverheadData = 22;
inline constexpr size_t kOverheadDataOffset = 48;

// These take the struct as a parameter, so that the tests can also check each later one.
template <typename T>
inline constexpr bool kIsKernel = offsetof(T, registersPerThread) == 6 &&
                                  offsetof(T, start) == 16 && offsetof(T, end) == 24 &&
                                  offsetof(T, deviceId) == 40 && offsetof(T, contextId) == 44 &&
                                  offsetof(T, streamId) == 48 && offsetof(T, gridX) == 52 &&
                                  offsetof(T, blockX) == 64 &&
                                  offsetof(T, staticSharedMemory) == 76 &&
                                  offsetof(T, dynamicSharedMemory) == 80 &&
                                  offsetof(T, correlationId) == 92 && offsetof(T, name) == 104 &&
                                  offsetof(T, graphNodeId) == 144 && offsetof(T, graphId) == 156;

template <typename T, size_t kCorrelation = 44, size_t kGraphNode = 64>
inline constexpr bool kIsTransfer =
    offsetof(T, bytes) == 8 && offsetof(T, start) == 16 && offsetof(T, end) == 24 &&
    offsetof(T, deviceId) == 32 && offsetof(T, contextId) == 36 && offsetof(T, streamId) == 40 &&
    offsetof(T, correlationId) == kCorrelation&& offsetof(T, graphNodeId) ==
        kGraphNode&& offsetof(T, graphId) == kGraphNode + 8;

template <typename T>
inline constexpr bool kIsWait = offsetof(T, type) == 4 && offsetof(T, start) == 8 &&
                                offsetof(T, end) == 16 && offsetof(T, correlationId) == 24 &&
                                offsetof(T, contextId) == 28 && offsetof(T, streamId) == 32 &&
                                offsetof(T, cudaEventId) == 36;

template <typename T>
inline constexpr bool kIsEventRecord = offsetof(T, correlationId) == 4 &&
                                       offsetof(T, contextId) == 8 && offsetof(T, streamId) == 12 &&
                                       offsetof(T, eventId) == 16;

template <typename T>
inline constexpr bool kIsOverhead = offsetof(T, overheadKind) == 4 &&
                                    offsetof(T, objectKind) == 8 && offsetof(T, objectId) == 12 &&
                                    offsetof(T, start) == 24 && offsetof(T, end) == 32;

static_assert(kIsKernel<Kernel> && kIsWait<Wait> && kIsEventRecord<EventRecord> &&
              kIsOverhead<Overhead>);
static_assert(kIsTransfer<Memcpy> && kIsTransfer<Memset> && kIsTransfer<PeerMemcpy, 60, 72>);
static_assert(offsetof(Call, cbid) == 4 && offsetof(Call, start) == 8 &&
              offsetof(Call, end) == 16 && offsetof(Call, threadId) == 28 &&
              offsetof(Call, correlationId) == 32);
static_assert(offsetof(CUpti_ResourceData, resourceDescriptor) == 16 &&
              offsetof(CUpti_GraphData, node) == 16 &&
              offsetof(CUpti_GraphData, originalNode) == 24);

}  // namespace tracerd::agent::cupti
