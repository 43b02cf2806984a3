// Turns one process's records of Python, built-in and module calls into events.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "daemon/decode/thread_decoder.h"

namespace tracerd::decode {

class CallDecoder {
 public:
  explicit CallDecoder(DecodeContext& context) : context_(context) {}

  static bool IsKnown(abi::Word head) {
    return abi::FlagsOf(head) <= static_cast<uint8_t>(abi::CallKind::kModule);
  }
  bool Wants(abi::Word head) const;
  void Enter(ThreadDecoder& thread, abi::Word head, uint64_t stamp, abi::Word call,
             abi::Word instance);
  void Leave(ThreadDecoder& thread, Record record) const;
  // Makes the thread's open calls those that a kRunning record lists.
  void SetRunning(ThreadDecoder& thread, Record record);

  // Another thread's frames count only if that thread never writes its own.
  void NoteRunning(uint32_t tid, Record record);
  void NoteOwnRunning(uint32_t tid) { running_by_tid_[tid].clear(); }
  void AddThreadsThatNeverMoved();

 private:
  struct Instance {
    model::StringId label = 0;      // "Linear_0"
    model::StringId span_name = 0;  // "nn.Module: Linear_0"
    uint64_t number = 0;
  };

  Instance InstanceOf(uint32_t serial, uint32_t type);
  void DescribeModule(uint32_t entry_id, abi::Word instance, const ThreadDecoder& thread,
                      model::Event& event);

  DecodeContext& context_;
  uint64_t last_id_ = 0;
  absl::flat_hash_map<uint32_t, Instance> instances_;
  absl::flat_hash_map<model::StringId, uint64_t> instances_by_type_;
  absl::flat_hash_map<uint32_t, model::StringId> paths_;
  std::map<uint32_t, std::vector<abi::Word>> running_by_tid_;
};

}  // namespace tracerd::decode
