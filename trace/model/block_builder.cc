#include "trace/model/block_builder.h"

#include <algorithm>

namespace tracerd::model {

uint32_t BlockBuilder::ExtendArgs(uint32_t index, std::string_view more) {
  if (index >= has_one_user_.size() || !has_one_user_[index]) {
    constexpr size_t kRoomToGrow = 96;
    std::string own;
    own.reserve(block_.args[index].size() + more.size() + kRoomToGrow);
    args_bytes_ += own.append(block_.args[index]).size();
    index = block_.args.size();
    block_.args.push_back(std::move(own));
    has_one_user_.resize(index);
    has_one_user_.push_back(true);
  }
  block_.args[index] += more;
  args_bytes_ += more.size();
  return index;
}

EventBlock BlockBuilder::Seal(int64_t from, int64_t to) {
  EventBlock sealed = std::exchange(block_, {});
  sealed.from = from;
  sealed.to = to;
  block_.track = sealed.track;
  block_.events.reserve(sealed.events.size() + sealed.events.size() / 16);
  args_by_key_.clear();
  has_one_user_.clear();
  for (const Event& event : sealed.events) {
    if (event.Has(Event::kContinues))
      block_.events.emplace_back(event).args = InternArgs(sealed.args[event.args]);
  }
  carried_ = block_.events.size();
  args_bytes_ = 0;
  return sealed;
}

EventBlock BlockBuilder::Seal() {
  int64_t from = kMaxTime;
  int64_t to = -kMaxTime;
  for (const Event& event : block_.events) {
    from = std::min(from, event.start);
    to = std::max(to, event.end);
  }
  return Seal(from, to);
}

}  // namespace tracerd::model
