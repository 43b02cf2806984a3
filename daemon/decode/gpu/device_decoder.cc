#include "daemon/decode/gpu/device_decoder.h"

#include <fmt/format.h>

#include "base/demangle.h"
#include "base/text.h"
#include "daemon/decode/gpu/occupancy.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {
namespace {

constexpr size_t kMaxAfterWindow = 1U << 18;
constexpr size_t kMaxTracks = 4096;
constexpr size_t kMaxNotes = 8;
constexpr size_t kMaxNoteBytes = 512;
constexpr size_t kMaxGraphNodes = 1U << 22;

constexpr const char* kUntimed = "CUPTI gave no usable times";
constexpr const char* kTooMany = "the process has more than 4,096 streams or launching threads";

// Above every correlation id.
uint64_t KeyOfNode(uint64_t node) { return node | uint64_t{1} << 62; }

// CUPTI's "does not apply" is -1 in torch.profiler's files.
int64_t OrMinusOne(uint32_t id) { return id != UINT32_MAX ? int64_t{id} : -1; }

// Null past kMaxTracks.
template <typename Key, typename MakeTrack>
model::BlockBuilder* FindOrAdd(std::map<Key, model::BlockBuilder>& tracks, const Key& key,
                               SharedTrace trace, MakeTrack make_track) {
  const auto known = tracks.find(key);
  if (known != tracks.end()) return &known->second;
  if (tracks.size() == kMaxTracks) return nullptr;
  return &tracks.emplace(key, model::BlockBuilder(trace.AddTrack(make_track()))).first->second;
}

}  // namespace

void DeviceDecoder::UpdateWindow() {
  if (context_.has_opened()) opened_ = context_.clock.ToTime(context_.opened);
  if (context_.has_closed()) closed_ = context_.clock.ToTime(context_.closed);
}

bool DeviceDecoder::ToInterval(uint64_t start, uint64_t end, model::Event& event) const {
  if (start > end || end >= model::kMaxTime / 2) {
    context_.AddLoss(kUntimed, "", 1);
    return false;
  }
  event.start = context_.clock.FromRealTime(static_cast<int64_t>(start));
  event.end = context_.clock.FromRealTime(static_cast<int64_t>(end));
  return true;
}

void DeviceDecoder::AddCall(abi::Word head, const abi::CallRecord& call) {
  model::Event event;
  if (!ToInterval(call.start, call.end, event) || event.end < opened_ || event.start > closed_) {
    return;
  }
  event.name = context_.ids.Name(abi::NameOf(head));
  if (abi::TypeOf(head) == abi::RecordType::kOverhead) {
    event.kind = model::EventKind::kOther;
    model::BlockBuilder* overhead = OtherBlock("overhead", {-1, call.tid});
    return overhead != nullptr ? Append(*overhead, event) : context_.AddLoss(kTooMany, "", 1);
  }
  model::BlockBuilder* block = ThreadBlock(calls_by_tid_, call.tid);
  if (block == nullptr) return context_.AddLoss(kTooMany, "", 1);
  if (event.start > last_call_start_ && call.correlation != 0) {
    last_call_start_ = event.start;
    last_call_correlation_ = call.correlation;
  }
  const bool is_driver = (abi::FlagsOf(head) & abi::kCallDriver) != 0;
  event.kind = is_driver ? model::EventKind::kDriverCall : model::EventKind::kRuntimeCall;
  event.value = call.correlation;
  const model::Role role = RoleOfCall(abi::NameOf(head), event);
  if (role == model::Role::kPoll) waits_.AddPoll(call.correlation);
  if (role == model::Role::kGraphLaunch) graph_launches_.AddLaunch(call.correlation);
  event.args = block->InternArgs(store::trd::BytesOf(call.callback_id), [&] {
    return model::ArgsBuilder().Add(model::Key::kCallbackId, call.callback_id).Take();
  });
  Append(*block, event);
}

model::Role DeviceDecoder::RoleOfCall(uint32_t id, const model::Event& call) {
  const auto [known, is_new] = roles_of_calls_.try_emplace(call.name);
  if (is_new) {
    const std::string name(context_.ids.dictionary().Name(id));
    known->second = model::Meanings().Of(call.kind, 0, name).role;
  }
  return known->second;
}

void DeviceDecoder::AddWork(abi::Word head, const abi::DeviceRecord& work) {
  if (context_.Wants(kSourceGpu)) graph_launches_.AddWork(work.correlation);
  model::Event event;
  if (!ToInterval(work.start, work.end, event) || event.end < opened_) return;
  if (event.start <= closed_) {
    StoreWork(head, work, event);
  } else if (after_window_.size() < kMaxAfterWindow) {
    after_window_.emplace_back(head, work);
  }
}

void DeviceDecoder::StoreWork(abi::Word head, const abi::DeviceRecord& work, model::Event event) {
  model::BlockBuilder* block =
      FindOrAdd(streams_, std::pair(work.device, work.stream), context_.trace, [&] {
        used_devices_.insert(work.device);
        const std::string stream = std::to_string(work.stream);
        return model::Track{
            context_.process, model::TrackKind::kStream, std::to_string(work.device),
            stream,           "stream " + stream,        ""};
      });
  if (block == nullptr) return context_.AddLoss(kTooMany, "", 1);
  const auto kind = static_cast<abi::DeviceKind>(abi::FlagsOf(head));
  event.kind = kind == abi::DeviceKind::kKernel   ? model::EventKind::kKernel
               : kind == abi::DeviceKind::kMemcpy ? model::EventKind::kMemcpy
                                                  : model::EventKind::kMemset;
  event.name = DemangledName(abi::NameOf(head));
  event.value = work.correlation;
  if (abi::TypeOf(head) == abi::RecordType::kUnfinishedDevice) {
    event.flags |= model::Event::kUnfinished;
    event.end = std::max(event.start, std::min(event.end, closed_));
  }
  if (work.graph_node != 0) {
    event.link = KeyOfNode(work.graph_node);
    if (replayed_nodes_.size() < kMaxGraphNodes) replayed_nodes_.insert(work.graph_node);
  }
  if (devices_by_context_.size() < kMaxTracks) devices_by_context_[work.context] = work.device;
  abi::DeviceRecord key = work;
  key.start = key.end = 0;
  key.correlation = static_cast<uint32_t>(kind);
  event.args =
      block->InternArgs(store::trd::BytesOf(key), [&] { return ArgsOfWork(event.kind, work); });
  Append(*block, event);
}

std::string DeviceDecoder::ArgsOfWork(model::EventKind kind, const abi::DeviceRecord& work) const {
  using model::Key;
  model::ArgsBuilder args;
  args.Add(Key::kDevice, work.device)
      .Add(Key::kContext, work.context)
      .Add(Key::kStream, work.stream);
  if (work.graph_node != 0) args.Add(Key::kGraph, work.graph).Add(Key::kGraphNode, work.graph_node);
  if (kind != model::EventKind::kKernel) return args.Add(Key::kBytes, work.bytes).Take();
  args.Add(Key::kRegisters, work.registers).Add(Key::kSharedMemory, work.bytes);
  const auto add_size = [&](Key key, const std::array<uint32_t, 3>& size) {
    args.Begin(key).PutList([&] { args.Put(size[0]).Put(size[1]).Put(size[2]); });
  };
  add_size(Key::kGrid, work.grid);
  add_size(Key::kBlock, work.block);
  if (const abi::DeviceEntry* device = context_.ids.dictionary().FindDevice(work.device))
    AddOccupancy(work, *device, args);
  return args.Take();
}

void DeviceDecoder::AddWait(const abi::WaitRecord& wait) {
  if (!waits_.Add(wait)) context_.AddLoss("too many CUDA events and waits came at once", "", 1);
}

void DeviceDecoder::StoreWait(const WaitMatcher::Matched& matched) {
  constexpr std::array kNames = {"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync",
                                 "Context Sync"};
  const abi::WaitRecord& wait = matched.wait;
  model::Event event;
  if (!ToInterval(wait.start, wait.end, event) || event.end < opened_ || event.start > closed_)
    return;
  // A wait does not name its device.
  const auto known = devices_by_context_.find(wait.context);
  const uint32_t device = known != devices_by_context_.end() ? known->second : 0;
  model::BlockBuilder* block = OtherBlock("cuda_sync", {device, OrMinusOne(wait.stream)});
  if (block == nullptr) return context_.AddLoss(kTooMany, "", 1);

  const auto kind = static_cast<size_t>(wait.kind);
  const char* name = kNames[kind < kNames.size() ? kind : 0];
  model::ArgsBuilder args;
  args.Add(model::Key::kWaitKind, name)
      .Add(model::Key::kDevice, known != devices_by_context_.end() ? int64_t{device} : -1)
      .Add(model::Key::kContext, wait.context)
      .Add(model::Key::kStream, OrMinusOne(wait.stream));
  if (wait.kind == abi::WaitKind::kEvent || wait.kind == abi::WaitKind::kStreamForEvent) {
    // After a loss, the last recording that we have need not be the last that there was.
    const bool is_sure =
        matched.recording && context_.trace.processes()[context_.process].losses.empty();
    args.Add(model::Key::kWaitOnEvent, wait.event)
        .Add(model::Key::kWaitOnStream, is_sure ? int64_t{matched.recording->stream} : -1)
        .Add(model::Key::kWaitOnCorrelation,
             is_sure ? int64_t{matched.recording->correlation} : -1);
  }
  event.kind = model::EventKind::kOther;
  event.name = context_.trace.Intern(name);
  event.value = wait.correlation;
  event.args = block->InternArgs(args.Take());
  Append(*block, event);
}

void DeviceDecoder::AddNote(uint32_t name, uint64_t from, uint64_t to) {
  if (to <= context_.opened || from > context_.closed || notes_.size() == kMaxNotes) return;
  std::string text = ToValidUtf8(context_.ids.dictionary().Name(name).substr(0, kMaxNoteBytes));
  if (std::ranges::find(notes_, text) == notes_.end()) notes_.push_back(std::move(text));
}

void DeviceDecoder::AddGraphNode(uint32_t tid, uint64_t stamp, uint64_t node, uint64_t original) {
  if (!context_.InWindow(stamp) || graph_nodes_.size() >= kMaxGraphNodes) return;
  GraphNode captured{context_.clock.ToTime(stamp), tid};
  if (original != 0) {
    const auto known = graph_nodes_.find(original);
    if (known == graph_nodes_.end()) return void(graph_nodes_.erase(node));
    captured = {known->second.time, known->second.tid};
  }
  graph_nodes_[node] = captured;
}

// Each becomes a call inside the op that was captured, which the correlator then finds as usual.
void DeviceDecoder::StoreReplayedNodes() {
  for (const uint64_t id : std::exchange(replayed_nodes_, {})) {
    const auto known = graph_nodes_.find(id);
    if (known == graph_nodes_.end() || std::exchange(known->second.is_stored, true)) continue;
    const GraphNode& node = known->second;
    if (model::BlockBuilder* block = ThreadBlock(nodes_by_tid_, node.tid)) {
      Append(*block, {.start = node.time,
                      .end = node.time,
                      .value = KeyOfNode(id),
                      .name = context_.trace.Intern("graph node captured"),
                      .kind = model::EventKind::kDriverCall});
    }
  }
}

model::BlockBuilder* DeviceDecoder::ThreadBlock(std::map<uint32_t, model::BlockBuilder>& tracks,
                                                uint32_t tid) {
  return FindOrAdd(tracks, tid, context_.trace, [&] {
    return model::Track{
        context_.process, model::TrackKind::kCalls, "", std::to_string(tid), "", ""};
  });
}

model::BlockBuilder* DeviceDecoder::OtherBlock(const char* category, Place place) {
  return FindOrAdd(others_, place, context_.trace, [&] {
    return model::Track{context_.process,
                        model::TrackKind::kOther,
                        std::to_string(place.first),
                        std::to_string(place.second),
                        "",
                        category};
  });
}

model::StringId DeviceDecoder::DemangledName(uint32_t id) {
  if (id >= context_.ids.dictionary().words()) id = 0;
  const auto [known, is_new] = demangled_.try_emplace(id);
  if (is_new) known->second = context_.trace.Intern(Demangle(context_.ids.dictionary().Name(id)));
  return known->second;
}

void DeviceDecoder::Append(model::BlockBuilder& block, const model::Event& event) {
  block.events().push_back(event);
  if (block.IsFull()) context_.trace.AddBlock(block.Seal());
}

void DeviceDecoder::Flush() {
  const auto seal = [&](model::BlockBuilder& block) {
    if (!block.events().empty()) context_.trace.AddBlock(block.Seal());
  };
  for (const WaitMatcher::Matched& wait : waits_.Release(false)) StoreWait(wait);
  StoreReplayedNodes();
  for (auto& [tid, block] : nodes_by_tid_) seal(block);
  for (auto& [place, block] : others_) seal(block);
  for (auto& [tid, block] : calls_by_tid_) seal(block);
  for (auto& [stream, block] : streams_) seal(block);
}

void DeviceDecoder::Finish() {
  for (const auto& [head, work] : std::exchange(after_window_, {})) {
    // Ids rise with each call, and may wrap.
    const bool launched_in_time =
        last_call_correlation_ != 0 &&
        static_cast<int32_t>(last_call_correlation_ - work.correlation) >= 0;
    if (model::Event event; launched_in_time && ToInterval(work.start, work.end, event)) {
      StoreWork(head, work, event);
    }
  }
  for (const WaitMatcher::Matched& wait : waits_.Release(true)) StoreWait(wait);
  const uint64_t empty = graph_launches_.CountEmpty();
  if (empty != 0 && context_.trace.processes()[context_.process].losses.empty()) {
    notes_.push_back(fmt::format(
        "CUPTI reported no kernels for {} of a CUDA graph; it can miss those of a graph that is "
        "older than the capture, so record with `tracectl run`",
        Plural(empty, "replay")));
  }
  Flush();
}

}  // namespace tracerd::decode
