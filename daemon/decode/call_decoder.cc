#include "daemon/decode/call_decoder.h"

#include <fmt/format.h>

namespace tracerd::decode {
namespace {

using abi::CallKind;

constexpr size_t kMaxWaitingThreads = 4096;
constexpr size_t kMaxInstances = 1U << 20;
constexpr size_t kMaxTypeBytes = 256;  // each instance's label repeats it
constexpr size_t kRunningHeadWords = 3;
constexpr size_t kFrameWords = 3;

CallKind KindOf(abi::Word head) { return static_cast<CallKind>(abi::FlagsOf(head)); }

uint64_t KeyOf(abi::Word head, uint32_t key) { return uint64_t{abi::FlagsOf(head)} << 32 | key; }

bool IsFrame(uint64_t key) { return static_cast<CallKind>(key >> 32) != CallKind::kBuiltin; }

}  // namespace

bool CallDecoder::Wants(abi::Word head) const {
  return IsKnown(head) &&
         context_.Wants(KindOf(head) == CallKind::kModule ? kSourceModules : kSourcePython);
}

void CallDecoder::Enter(ThreadDecoder& thread, abi::Word head, uint64_t stamp, abi::Word call,
                        abi::Word instance) {
  thread.LeaveNode();
  model::Event event;
  event.start = thread.Prepare(stamp);
  event.id = ++last_id_;
  if (const auto caller = static_cast<uint32_t>(call))
    event.stack = context_.ids.Stack(caller).frame;
  if (KindOf(head) == CallKind::kModule) {
    DescribeModule(abi::NameOf(head), instance, thread, event);
  } else {
    event.kind = model::EventKind::kPython;
    event.name = context_.ids.Name(abi::NameOf(head));
  }
  if (thread.refused_calls == 0 && thread.Enter(event, KeyOf(head, call >> 32))) return;
  thread.CountTooDeep();
  ++thread.refused_calls;
}

void CallDecoder::Leave(ThreadDecoder& thread, Record record) const {
  thread.LeaveNode();
  if (thread.refused_calls != 0) return void(--thread.refused_calls);
  thread.Leave(KeyOf(record[0], abi::NameOf(record[0])), context_.clock.ToTime(record[1]));
}

void CallDecoder::SetRunning(ThreadDecoder& thread, Record record) {
  std::vector<Record> frames;
  std::vector<uint64_t> keys;
  for (size_t at = kRunningHeadWords; at + kFrameWords <= record.size(); at += kFrameWords) {
    if (!Wants(record[at])) continue;
    frames.push_back(record.subspan(at, kFrameWords));
    keys.push_back(KeyOf(record[at], record[at + 1] >> 32));
  }
  thread.refused_calls = 0;
  for (const Record frame : std::span(frames).subspan(thread.KeepCalls(keys, IsFrame))) {
    Enter(thread, frame[0], record[1], frame[1], frame[2]);
  }
}

void CallDecoder::NoteRunning(uint32_t tid, Record record) {
  if (running_by_tid_.size() < kMaxWaitingThreads) {
    running_by_tid_.try_emplace(tid, record.begin(), record.end());
  }
}

void CallDecoder::AddThreadsThatNeverMoved() {
  for (const auto& [tid, record] : std::exchange(running_by_tid_, {})) {
    if (record.empty()) continue;
    ThreadDecoder thread(context_, tid, "");
    SetRunning(thread, record);
    thread.Flush();
  }
}

CallDecoder::Instance CallDecoder::InstanceOf(uint32_t serial, uint32_t type) {
  if (const auto known = instances_.find(serial); known != instances_.end()) return known->second;
  const std::string_view name = context_.ids.dictionary().Name(type).substr(0, kMaxTypeBytes);
  const uint64_t number = instances_by_type_[context_.ids.Name(type)]++;
  // A job that makes modules as it goes would grow the table without end.
  const bool has_room = instances_.size() < kMaxInstances;
  const std::string label = has_room ? fmt::format("{}_{}", name, number) : std::string(name);
  const Instance instance{context_.trace.Intern(label),
                          context_.trace.Intern("nn.Module: " + label), number};
  return has_room ? instances_[serial] = instance : instance;
}

void CallDecoder::DescribeModule(uint32_t entry_id, abi::Word instance, const ThreadDecoder& thread,
                                 model::Event& event) {
  const model::ModuleId caller = thread.called_module();
  const DictionaryCopy& dictionary = context_.ids.dictionary();
  const auto entry = dictionary.FindAs<abi::ModuleEntry>(entry_id, abi::EntryKind::kModule)
                         .value_or(abi::ModuleEntry{});
  const Instance own = InstanceOf(instance >> 32, entry.type);
  model::Module module{.caller = caller, .type = context_.ids.Name(entry.type)};
  // Lone modules, such as losses, go together by class.
  module.model = entry.model_type == 0
                     ? module.type
                     : InstanceOf(static_cast<uint32_t>(instance), entry.model_type).label;
  const auto [path, is_new] = paths_.try_emplace(entry.path);
  if (is_new) path->second = context_.trace.InternPath(std::string(dictionary.Name(entry.path)));
  module.path = path->second;
  // A compiler's graph stands for the module that runs it, or in backward for the forward one.
  if (entry.model_type == 0 && dictionary.Name(entry.type) == "GraphModule" &&
      thread.IsInsideOp()) {
    module = caller != 0 ? context_.trace.module(caller) : model::Module{.type = module.type};
    module.caller = caller;
  }
  event.kind = model::EventKind::kModule;
  event.name = own.span_name;
  event.value = own.number;
  event.module = context_.trace.Intern(module);
}

}  // namespace tracerd::decode
