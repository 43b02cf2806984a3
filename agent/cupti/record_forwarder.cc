#include "agent/cupti/record_forwarder.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>

#include "agent/core/dictionary.h"
#include "agent/core/ring_writer.h"
#include "agent/cupti/layouts.h"

namespace tracerd::agent::cupti {
namespace {

template <size_t kSize>
std::string Lookup(const std::array<std::string_view, kSize>& names, size_t index) {
  return std::string(names[index < kSize ? index : 0]);
}

std::string MemoryName(uint32_t kind) {
  return Lookup<8>({"Unknown", "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static",
                    "Managed Static"},
                   kind);
}

// As torch.profiler names them.
template <typename Copy>
std::string CopyName(const Copy& copy) {
  return "Memcpy " +
         Lookup<11>({"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD",
                     "HtoH", "PtoP"},
                    copy.copyKind) +
         " (" + MemoryName(copy.srcKind) + " -> " + MemoryName(copy.dstKind) + ")";
}

template <typename Body>
void WriteUntimed(abi::RecordType type, uint8_t flags, uint32_t name, const Body& body) {
  constexpr uint32_t kWords = 1 + abi::WordsFor(sizeof(Body));
  this_thread_ring.Write(kWords, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(type, kWords, flags, name);
    std::memcpy(record + 1, &body, sizeof(body));
  });
}

template <typename Body>
void WriteRecord(abi::RecordType type, uint8_t flags, uint32_t name, const Body& body) {
  if (body.start == 0 || body.end < body.start) return CountLoss(abi::Loss::kDeviceUntimed);
  WriteUntimed(type, flags, name, body);
}

template <typename Activity>
abi::DeviceRecord CommonFields(const Activity& activity) {
  abi::DeviceRecord record{};
  record.start = activity.start;
  record.end = activity.end;
  record.correlation = activity.correlationId;
  record.device = activity.deviceId;
  record.context = activity.contextId;
  record.stream = activity.streamId;
  record.graph = activity.graphId;
  record.graph_node = activity.graphNodeId;
  return record;
}

void WriteDevice(abi::DeviceKind kind, std::string_view name, const abi::DeviceRecord& record) {
  WriteRecord(abi::RecordType::kDevice, static_cast<uint8_t>(kind), dictionary::InternName(name),
              record);
}

void ForwardKernel(const Kernel& kernel) {
  const auto u32 = [](int32_t value) { return static_cast<uint32_t>(value); };
  abi::DeviceRecord record = CommonFields(kernel);
  record.bytes = u32(kernel.staticSharedMemory) + u32(kernel.dynamicSharedMemory);
  record.grid = {u32(kernel.gridX), u32(kernel.gridY), u32(kernel.gridZ)};
  record.block = {u32(kernel.blockX), u32(kernel.blockY), u32(kernel.blockZ)};
  record.registers = kernel.registersPerThread;
  WriteDevice(abi::DeviceKind::kKernel, kernel.name != nullptr ? kernel.name : "", record);
}

template <typename Transfer>
void ForwardTransfer(abi::DeviceKind kind, const std::string& name, const Transfer& transfer) {
  abi::DeviceRecord record = CommonFields(transfer);
  record.bytes = transfer.bytes;
  WriteDevice(kind, name, record);
}

void ForwardWait(const Wait& wait) {
  WriteRecord(
      abi::RecordType::kWait, 0, 0,
      abi::WaitRecord{wait.start, wait.end, static_cast<abi::WaitKind>(wait.type),
                      wait.correlationId, wait.contextId, wait.streamId, wait.cudaEventId, 0});
}

void ForwardEventRecord(const EventRecord& event) {
  WriteUntimed(abi::RecordType::kWait, 0, 0,
               abi::WaitRecord{0, 0, abi::WaitKind::kEventRecorded, event.correlationId,
                               event.contextId, event.streamId, event.eventId, 0});
}

void ForwardOverhead(const Overhead& overhead, uint32_t version) {
  const std::string name =
      overhead.overheadKind == CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER
          ? "Driver Compiler"
          : Lookup<9>({"Unknown", "Buffer Flush", "Instrumentation", "Resource",
                       "Runtime Triggered Module Loading", "Lazy Function Loading",
                       "Command Buffer Full", "Activity Buffer Request", "UVM Activity Init"},
                      overhead.overheadKind >> 16);
  const bool has_thread = overhead.objectKind == CUPTI_ACTIVITY_OBJECT_THREAD;
  WriteRecord(abi::RecordType::kOverhead, 0, dictionary::InternName(name),
              abi::CallRecord{overhead.start, overhead.end, 0,
                              has_thread ? overhead.objectId.pt.threadId : 0, 0, 0});
  if (version < kFirstVersionWithOverheadData) return;
  std::free(*reinterpret_cast<void* const*>(reinterpret_cast<const char*>(&overhead) +
                                            kOverheadDataOffset));
}

// The forwarding thread is not one of the job's, so it can give a busy daemon a moment.
void WaitForRingRoom() {
  for (int tries = 0; tries < 50 && this_thread_ring.IsNearlyFull(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

template <typename Activity>
const Activity& As(const CUpti_Activity* record) {
  return *reinterpret_cast<const Activity*>(record);
}

}  // namespace

void RecordForwarder::Forward(uint8_t* buffer, size_t valid_bytes) {
  if (valid_bytes == 0) return;
  WaitForRingRoom();
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  while ((result = library_.next_record(buffer, valid_bytes, &record)) == CUPTI_SUCCESS) {
    switch (record->kind) {
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        ForwardKernel(As<Kernel>(record));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY:
        ForwardTransfer(abi::DeviceKind::kMemcpy, CopyName(As<Memcpy>(record)), As<Memcpy>(record));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2:
        ForwardTransfer(abi::DeviceKind::kMemcpy, CopyName(As<PeerMemcpy>(record)),
                        As<PeerMemcpy>(record));
        break;
      case CUPTI_ACTIVITY_KIND_MEMSET:
        ForwardTransfer(abi::DeviceKind::kMemset,
                        "Memset (" + MemoryName(As<Memset>(record).memoryKind) + ")",
                        As<Memset>(record));
        break;
      case CUPTI_ACTIVITY_KIND_RUNTIME:
      case CUPTI_ACTIVITY_KIND_DRIVER:
        ForwardCall(As<Call>(record));
        break;
      case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        ForwardWait(As<Wait>(record));
        break;
      case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
        ForwardEventRecord(As<EventRecord>(record));
        break;
      case CUPTI_ACTIVITY_KIND_OVERHEAD:
        ForwardOverhead(As<Overhead>(record), library_.version);
        break;
      default:
        break;
    }
  }
  // A forced flush hands over unfinished records. They cannot be stepped over, so this undercounts.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) CountLoss(abi::Loss::kDeviceUntimed);
}

void RecordForwarder::ForwardCall(const CUpti_ActivityAPI& call) {
  const bool is_driver = call.kind == CUPTI_ACTIVITY_KIND_DRIVER;
  const auto is_in = [&](const auto& ids) {
    return std::find(ids.begin(), ids.end(), call.cbid) != ids.end();
  };
  if (is_driver ? is_in(kNoisyDriverCalls) : is_in(kNoisyRuntimeCalls)) return;
  WriteRecord(
      abi::RecordType::kCall, is_driver ? abi::kCallDriver : 0, CallName(is_driver, call.cbid),
      abi::CallRecord{call.start, call.end, call.correlationId, call.threadId, call.cbid, 0});
}

uint32_t RecordForwarder::CallName(bool is_driver, uint32_t callback_id) {
  const auto [known, is_new] = call_names_.try_emplace(uint64_t{callback_id} << 1 | is_driver);
  if (!is_new) return known->second;
  const char* text = nullptr;
  const auto domain = is_driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API;
  std::string name = library_.callback_name(domain, callback_id, &text) == CUPTI_SUCCESS
                         ? text
                         : "CUDA call " + std::to_string(callback_id);
  // "_v7000" is the release that added the call, whereas "_v2" is part of its name.
  const size_t suffix = name.rfind("_v");
  if (suffix != std::string::npos && name.size() - suffix >= 6 &&
      name.find_first_not_of("0123456789", suffix + 2) == std::string::npos) {
    name.erase(suffix);
  }
  return known->second = dictionary::InternName(name);
}

}  // namespace tracerd::agent::cupti
