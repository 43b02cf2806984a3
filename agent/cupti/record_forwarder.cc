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

// How far the device's clock may stray from the host's.
constexpr int64_t kClockSlack = 5'000'000'000;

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

abi::DeviceRecord RecordOfKernel(const Kernel& kernel) {
  const auto u32 = [](int32_t value) { return static_cast<uint32_t>(value); };
  abi::DeviceRecord record = CommonFields(kernel);
  record.bytes = u32(kernel.staticSharedMemory) + u32(kernel.dynamicSharedMemory);
  record.grid = {u32(kernel.gridX), u32(kernel.gridY), u32(kernel.gridZ)};
  record.block = {u32(kernel.blockX), u32(kernel.blockY), u32(kernel.blockZ)};
  record.registers = kernel.registersPerThread;
  return record;
}

template <typename Transfer>
abi::DeviceRecord RecordOfTransfer(const Transfer& transfer) {
  abi::DeviceRecord record = CommonFields(transfer);
  record.bytes = transfer.bytes;
  return record;
}

abi::WaitRecord RecordOfWait(const Wait& wait) {
  return {wait.start,
          wait.end,
          static_cast<abi::WaitKind>(wait.type),
          wait.correlationId,
          wait.contextId,
          wait.streamId,
          wait.cudaEventId,
          0};
}

abi::WaitRecord RecordOfEvent(const EventRecord& event) {
  return {0,
          0,
          abi::WaitKind::kEventRecorded,
          event.correlationId,
          event.contextId,
          event.streamId,
          event.eventId,
          0};
}

abi::CallRecord RecordOfOverhead(const Overhead& overhead) {
  const bool has_thread = overhead.objectKind == CUPTI_ACTIVITY_OBJECT_THREAD;
  return {overhead.start, overhead.end, 0, has_thread ? overhead.objectId.pt.threadId : 0, 0, 0};
}

std::string OverheadName(const Overhead& overhead) {
  if (overhead.overheadKind == CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER) return "Driver Compiler";
  return Lookup<9>({"Unknown", "Buffer Flush", "Instrumentation", "Resource",
                    "Runtime Triggered Module Loading", "Lazy Function Loading",
                    "Command Buffer Full", "Activity Buffer Request", "UVM Activity Init"},
                   overhead.overheadKind >> 16);
}

void FreeData(const Overhead& overhead) {
  std::free(*reinterpret_cast<void* const*>(reinterpret_cast<const char*>(&overhead) +
                                            kOverheadDataOffset));
}

template <typename Activity>
const Activity& As(const CUpti_Activity* record) {
  return *reinterpret_cast<const Activity*>(record);
}

}  // namespace

RecordForwarder::RecordForwarder(const Library& library)
    : library_(library), began_(abi::ReadClockNs(CLOCK_MONOTONIC)) {}

template <typename Body>
bool RecordForwarder::WriteTimed(abi::RecordType type, uint8_t flags, uint32_t name,
                                 const Body& body) {
  const bool has_times = body.start != 0 && body.end >= body.start;
  if (has_times && body.end >= earliest_ && body.end <= latest_) {
    WriteUntimed(type, flags, name, body);
    return true;
  }
  // The daemon would take it for another capture's, and drop it without a word.
  has_seen_foreign_clock_ |= has_times;
  CountLoss(abi::Loss::kDeviceUntimed);
  return false;
}

// The forwarding thread is not one of the job's, so it can give a busy daemon a moment. It waits
// only once for one that is stuck, or CUPTI's buffers would pile up in the job.
void RecordForwarder::WaitForRingRoom() {
  for (int tries = 0; !is_daemon_stuck_ && tries < 50 && this_thread_ring.IsNearlyFull(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  is_daemon_stuck_ = this_thread_ring.IsNearlyFull();
}

void RecordForwarder::Forward(const BufferPool::Filled& buffer, bool is_forced) {
  if (buffer.bytes == 0) return;
  WaitForRingRoom();
  const int64_t now = abi::ReadClockNs(CLOCK_REALTIME);
  const int64_t offset = now - abi::ReadClockNs(CLOCK_MONOTONIC);
  earliest_ = std::max<int64_t>(began_ + offset - kClockSlack, 0);
  latest_ = now + kClockSlack;
  lent_at_ = buffer.lent_at + offset;
  is_forced_ = is_forced;
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  while ((result = library_.next_record(buffer.data, buffer.bytes, &record)) == CUPTI_SUCCESS)
    ForwardRecord(record);
  // CUPTI may refuse to step over an unfinished record, so this undercounts.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) CountLoss(abi::Loss::kDeviceUntimed);
}

void RecordForwarder::ForwardRecord(const CUpti_Activity* record) {
  switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto& kernel = As<Kernel>(record);
      return ForwardWork(abi::DeviceKind::kKernel, kernel.name != nullptr ? kernel.name : "",
                         RecordOfKernel(kernel));
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return ForwardWork(abi::DeviceKind::kMemcpy, CopyName(As<Memcpy>(record)),
                         RecordOfTransfer(As<Memcpy>(record)));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return ForwardWork(abi::DeviceKind::kMemcpy, CopyName(As<PeerMemcpy>(record)),
                         RecordOfTransfer(As<PeerMemcpy>(record)));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return ForwardWork(abi::DeviceKind::kMemset,
                         "Memset (" + MemoryName(As<Memset>(record).memoryKind) + ")",
                         RecordOfTransfer(As<Memset>(record)));
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return ForwardCall(As<Call>(record));
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      WriteTimed(abi::RecordType::kWait, 0, 0, RecordOfWait(As<Wait>(record)));
      return;
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
      return WriteUntimed(abi::RecordType::kWait, 0, 0, RecordOfEvent(As<EventRecord>(record)));
    case CUPTI_ACTIVITY_KIND_OVERHEAD: {
      const auto& overhead = As<Overhead>(record);
      WriteTimed(abi::RecordType::kOverhead, 0, dictionary::InternName(OverheadName(overhead)),
                 RecordOfOverhead(overhead));
      if (library_.version >= kFirstVersionWithOverheadData) FreeData(overhead);
      return;
    }
    default:
      return;
  }
}

void RecordForwarder::ForwardWork(abi::DeviceKind kind, std::string_view name,
                                  const abi::DeviceRecord& record) {
  const uint32_t id = dictionary::InternName(name);
  if (is_forced_ && record.end == 0) return unfinished_.Add({kind, id, record}, lent_at_);
  if (!WriteTimed(abi::RecordType::kDevice, static_cast<uint8_t>(kind), id, record)) return;
  ++finished_work_;
  unfinished_.NoteFinished(record);
}

bool RecordForwarder::ForwardUnfinished() {
  const auto [running, others] = unfinished_.Take(abi::ReadClockNs(CLOCK_REALTIME));
  for (const UnfinishedWork::Piece& piece : running) {
    WriteUntimed(abi::RecordType::kUnfinishedDevice, static_cast<uint8_t>(piece.kind), piece.name,
                 piece.record);
  }
  CountLoss(abi::Loss::kDeviceUntimed, others);
  return !running.empty();
}

void RecordForwarder::ForwardCall(const CUpti_ActivityAPI& call) {
  const bool is_driver = call.kind == CUPTI_ACTIVITY_KIND_DRIVER;
  const auto is_in = [&](const auto& ids) {
    return std::find(ids.begin(), ids.end(), call.cbid) != ids.end();
  };
  if (is_driver ? is_in(kNoisyDriverCalls) : is_in(kNoisyRuntimeCalls)) return;
  const abi::CallRecord record{call.start,    call.end,  call.correlationId,
                               call.threadId, call.cbid, 0};
  if (WriteTimed(abi::RecordType::kCall, is_driver ? abi::kCallDriver : 0,
                 CallName(is_driver, call.cbid), record)) {
    unfinished_.NoteCall(record);
  }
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
