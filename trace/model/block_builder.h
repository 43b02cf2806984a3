#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>
#include <utility>

#include "trace/model/event.h"

namespace tracerd::model {

// Fills one track's blocks, one after another, and stores each distinct `args` once per block.
class BlockBuilder {
 public:
  explicit BlockBuilder(uint32_t track) { block_.track = track; }

  uint32_t track() const { return block_.track; }
  std::vector<Event>& events() { return block_.events; }
  const std::vector<Event>& events() const { return block_.events; }
  const std::string& args(uint32_t index) const { return block_.args[index]; }
  bool IsFull() const {
    return block_.events.size() >= kBlockEvents + carried_ || args_bytes_ >= kBlockArgsBytes;
  }

  // Calls `format` for the text only if `key` is new in this block.
  template <typename Format>
  uint32_t InternArgs(std::string_view key, Format format) {
    const auto [entry, is_new] =
        args_by_key_.try_emplace(absl::string_view(key.data(), key.size()), block_.args.size());
    if (is_new) args_bytes_ += block_.args.emplace_back(format()).size();
    return entry->second;
  }
  uint32_t InternArgs(std::string_view text) {
    return text.empty() ? 0 : InternArgs(text, [&] { return text; });
  }

  // Gives one event the arguments with that index and then `more`. They are not looked up, and can
  // grow in place, which suits those that seldom recur. Returns their index.
  uint32_t ExtendArgs(uint32_t index, std::string_view more);

  // The next block begins with the events that are marked as continuing.
  EventBlock Seal(int64_t from, int64_t to);
  // For tracks whose events have no order.
  EventBlock Seal();

 private:
  static constexpr size_t kBlockArgsBytes = size_t{4} << 20;

  EventBlock block_;
  absl::flat_hash_map<std::string, uint32_t> args_by_key_;
  std::vector<bool> has_one_user_;  // by index
  size_t args_bytes_ = 0;
  size_t carried_ = 0;
};

// What a span passes on to the ops inside it, so that each op can be read alone.
struct SpanContext {
  uint64_t forward = 0;
  FrameId stack = 0;
  ModuleId module = 0;
  ModuleId called_module = 0;  // what `module` was derived from

  // The module of what starts now, given the innermost module call that is open.
  ModuleId ModuleUnder(ModuleId called) const { return called == called_module ? module : called; }

  // Completes `event`, and returns the context for its children.
  SpanContext Enter(Event& event, ModuleId called) const {
    if (event.kind != EventKind::kOp || event.Has(Event::kAsync)) return *this;
    if (event.stack == 0) event.stack = stack;
    if (event.module == 0) event.module = ModuleUnder(called);
    event.link = event.Has(Event::kBackward) ? event.value : forward;
    return {event.link, event.stack, event.module, called};
  }
};

}  // namespace tracerd::model
