// Turns one process's CUPTI records, which come late and in any order, into events.
#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "daemon/decode/decode_context.h"
#include "daemon/decode/gpu/graph_launches.h"
#include "daemon/decode/gpu/wait_matcher.h"
#include "trace/model/block_builder.h"
#include "trace/model/roles.h"

namespace tracerd::decode {

class DeviceDecoder {
 public:
  explicit DeviceDecoder(DecodeContext& context) : context_(context) {}

  // Also takes kOverhead records.
  void AddCall(abi::Word head, const abi::CallRecord& call);
  // Also takes kUnfinishedDevice records.
  void AddWork(abi::Word head, const abi::DeviceRecord& work);
  void AddWait(const abi::WaitRecord& wait);
  void AddGraphNode(uint32_t tid, uint64_t stamp, uint64_t node, uint64_t original);
  const std::set<uint32_t>& used_devices() const { return used_devices_; }
  void AddNote(uint32_t name, uint64_t from, uint64_t to);
  // What was wrong at some time in the window, and is over.
  const std::vector<std::string>& notes() const { return notes_; }
  // Call when the window has opened or closed.
  void UpdateWindow();
  void Flush();
  void Finish();

 private:
  // Where a CUDA graph's node was captured.
  struct GraphNode {
    int64_t time = 0;
    uint32_t tid = 0;
    bool is_stored = false;
  };
  // The pid and tid of a track of waits or overhead.
  using Place = std::pair<int64_t, int64_t>;

  model::BlockBuilder* ThreadBlock(std::map<uint32_t, model::BlockBuilder>& tracks, uint32_t tid);
  model::BlockBuilder* OtherBlock(const char* category, Place place);
  std::string ArgsOfWork(model::EventKind kind, const abi::DeviceRecord& work) const;
  void StoreWait(const WaitMatcher::Matched& matched);
  void StoreReplayedNodes();
  bool ToInterval(uint64_t start, uint64_t end, model::Event& event) const;
  void StoreWork(abi::Word head, const abi::DeviceRecord& work, model::Event event);
  model::Role RoleOfCall(uint32_t id, const model::Event& call);
  model::StringId DemangledName(uint32_t id);
  void Append(model::BlockBuilder& block, const model::Event& event);

  DecodeContext& context_;
  int64_t opened_ = model::kMaxTime;
  int64_t closed_ = model::kMaxTime;
  std::map<uint32_t, model::BlockBuilder> calls_by_tid_;
  std::map<std::pair<uint32_t, uint32_t>, model::BlockBuilder> streams_;
  std::map<Place, model::BlockBuilder> others_;
  absl::flat_hash_map<uint32_t, model::StringId> demangled_;
  absl::flat_hash_map<uint32_t, uint32_t> devices_by_context_;
  absl::flat_hash_map<model::StringId, model::Role> roles_of_calls_;
  WaitMatcher waits_;
  std::set<uint32_t> used_devices_;
  GraphLaunches graph_launches_;
  std::vector<std::string> notes_;

  absl::flat_hash_map<uint64_t, GraphNode> graph_nodes_;
  absl::flat_hash_set<uint64_t> replayed_nodes_;  // since the last flush
  // Apart from the real calls, whose ids lie in another range.
  std::map<uint32_t, model::BlockBuilder> nodes_by_tid_;

  // The device runs behind the host, so work that starts after the window may have been launched
  // inside it. That is known only once the calls have arrived.
  std::vector<std::pair<abi::Word, abi::DeviceRecord>> after_window_;
  int64_t last_call_start_ = -model::kMaxTime;
  uint32_t last_call_correlation_ = 0;
};

}  // namespace tracerd::decode
