#include "daemon/device_decoder.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <cstdlib>
#include <memory>

#include "trace/store/block_io.h"

namespace tracerd {
namespace {

constexpr size_t kMaxAfterWindow = 1U << 18;
constexpr size_t kMaxTracks = 4096;

constexpr const char* kUntimed = "CUPTI gave no usable times";
constexpr const char* kTooMany = "the process has more than 4,096 streams or launching threads";

std::string Demangle(std::string_view name) {
  std::string mangled(name);
  if (!name.starts_with("_Z")) return mangled;
  const std::unique_ptr<char, void (*)(void*)> plain(
      __cxxabiv1::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : mangled;
}

std::string FormatArgs(EventKind kind, const abi::DeviceRecord& work) {
  const std::string place = fmt::format(R"("device": {}, "context": {}, "stream": {})", work.device,
                                        work.context, work.stream);
  if (kind != EventKind::kKernel) return fmt::format(R"({}, "bytes": {})", place, work.bytes);
  return fmt::format(
      R"({}, "registers per thread": {}, "shared memory": {}, "grid": [{}], "block": [{}])", place,
      work.registers, work.bytes, fmt::join(work.grid, ", "), fmt::join(work.block, ", "));
}

// Null past kMaxTracks.
template <typename Key, typename MakeTrack>
BlockBuilder* FindOrAdd(std::map<Key, BlockBuilder>& tracks, const Key& key, TraceBuilder& trace,
                        MakeTrack make_track) {
  const auto known = tracks.find(key);
  if (known != tracks.end()) return &known->second;
  if (tracks.size() == kMaxTracks) return nullptr;
  return &tracks.emplace(key, BlockBuilder(trace.AddTrack(make_track()))).first->second;
}

}  // namespace

void DeviceDecoder::UpdateWindow() {
  if (context_.has_opened()) opened_ = context_.clock.ToTime(context_.opened);
  if (context_.has_closed()) closed_ = context_.clock.ToTime(context_.closed);
}

bool DeviceDecoder::ToInterval(uint64_t start, uint64_t end, Event& event) const {
  if (start > end || end >= kMaxTime / 2) {
    context_.AddLoss(kUntimed, "", 1);
    return false;
  }
  event.start = context_.clock.FromRealTime(static_cast<int64_t>(start));
  event.end = context_.clock.FromRealTime(static_cast<int64_t>(end));
  return true;
}

void DeviceDecoder::AddCall(abi::Word head, const abi::CallRecord& call) {
  Event event;
  if (!ToInterval(call.start, call.end, event) || event.end < opened_ || event.start > closed_) {
    return;
  }
  BlockBuilder* block = FindOrAdd(calls_by_tid_, call.tid, context_.trace, [&] {
    return Track{context_.process, TrackKind::kCalls, "", std::to_string(call.tid), "", ""};
  });
  if (block == nullptr) return context_.AddLoss(kTooMany, "", 1);
  if (event.start > last_call_start_ && call.correlation != 0) {
    last_call_start_ = event.start;
    last_call_correlation_ = call.correlation;
  }
  const bool is_driver = (abi::FlagsOf(head) & abi::kCallDriver) != 0;
  event.kind = is_driver ? EventKind::kDriverCall : EventKind::kRuntimeCall;
  event.name = context_.ids.Name(abi::NameOf(head));
  event.value = call.correlation;
  event.args = block->InternArgs(trd::BytesOf(call.callback_id),
                                 [&] { return fmt::format("\"cbid\": {}", call.callback_id); });
  Append(*block, event);
}

void DeviceDecoder::AddWork(abi::Word head, const abi::DeviceRecord& work) {
  Event event;
  if (!ToInterval(work.start, work.end, event) || event.end < opened_) return;
  if (event.start <= closed_) {
    StoreWork(head, work, event);
  } else if (after_window_.size() < kMaxAfterWindow) {
    after_window_.emplace_back(head, work);
  }
}

void DeviceDecoder::StoreWork(abi::Word head, const abi::DeviceRecord& work, Event event) {
  BlockBuilder* block =
      FindOrAdd(streams_, std::pair(work.device, work.stream), context_.trace, [&] {
        const std::string stream = std::to_string(work.stream);
        return Track{context_.process, TrackKind::kStream, std::to_string(work.device),
                     stream,           "stream " + stream, ""};
      });
  if (block == nullptr) return context_.AddLoss(kTooMany, "", 1);
  const auto kind = static_cast<abi::DeviceKind>(abi::FlagsOf(head));
  event.kind = kind == abi::DeviceKind::kKernel   ? EventKind::kKernel
               : kind == abi::DeviceKind::kMemcpy ? EventKind::kMemcpy
                                                  : EventKind::kMemset;
  event.name = DemangledName(abi::NameOf(head));
  event.value = work.correlation;
  abi::DeviceRecord key = work;
  key.start = key.end = 0;
  key.correlation = static_cast<uint32_t>(kind);
  event.args = block->InternArgs(trd::BytesOf(key), [&] { return FormatArgs(event.kind, work); });
  Append(*block, event);
}

StringId DeviceDecoder::DemangledName(uint32_t id) {
  if (id >= context_.ids.dictionary().words()) id = 0;
  const auto [known, is_new] = demangled_.try_emplace(id);
  if (is_new) known->second = context_.trace.Intern(Demangle(context_.ids.dictionary().Name(id)));
  return known->second;
}

void DeviceDecoder::Append(BlockBuilder& block, const Event& event) {
  block.events().push_back(event);
  if (block.IsFull()) context_.trace.AddBlock(block.Seal());
}

void DeviceDecoder::Flush() {
  const auto seal = [&](BlockBuilder& block) {
    if (!block.events().empty()) context_.trace.AddBlock(block.Seal());
  };
  for (auto& [tid, block] : calls_by_tid_) seal(block);
  for (auto& [stream, block] : streams_) seal(block);
}

void DeviceDecoder::Finish() {
  for (const auto& [head, work] : std::exchange(after_window_, {})) {
    // Ids rise with each call, and may wrap.
    const bool launched_in_time =
        last_call_correlation_ != 0 &&
        static_cast<int32_t>(last_call_correlation_ - work.correlation) >= 0;
    if (Event event; launched_in_time && ToInterval(work.start, work.end, event)) {
      StoreWork(head, work, event);
    }
  }
  Flush();
}

}  // namespace tracerd
