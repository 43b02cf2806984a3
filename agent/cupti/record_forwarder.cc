#include "agent/cupti/record_forwarder.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>

#include "agent/core/dictionary.h"
#include "agent/core/ring_writer.h"

namespace tracerd::agent::cupti {
namespace {

// Later versions only append fields, so the layouts of CUDA 12.1 read them all.
using Kernel = CUpti_ActivityKernel9;
using Memcpy = CUpti_ActivityMemcpy5;
using PeerMemcpy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;

static_assert(offsetof(Kernel, start) == 16 && offsetof(Kernel, correlationId) == 92 &&
              offsetof(Kernel, name) == 104);
static_assert(offsetof(Memcpy, start) == 16 && offsetof(Memcpy, correlationId) == 44);
static_assert(offsetof(PeerMemcpy, start) == 16 && offsetof(PeerMemcpy, correlationId) == 60);
static_assert(offsetof(Memset, start) == 16 && offsetof(Memset, correlationId) == 44);
static_assert(offsetof(CUpti_ActivityAPI, threadId) == 28 &&
              offsetof(CUpti_ActivityAPI, correlationId) == 32);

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
void WriteRecord(abi::RecordType type, uint8_t flags, uint32_t name, const Body& body) {
  if (body.start == 0 || body.end < body.start) {
    CountLoss(abi::Loss::kDeviceUntimed);
    return;
  }
  constexpr uint32_t kWords = 1 + abi::WordsFor(sizeof(Body));
  this_thread_ring.Write(kWords, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(type, kWords, flags, name);
    std::memcpy(record + 1, &body, sizeof(body));
  });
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

// This is not one of the job's threads, so it can give a busy daemon a moment.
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
        ForwardCall(As<CUpti_ActivityAPI>(record));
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
