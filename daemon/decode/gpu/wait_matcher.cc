#include "daemon/decode/gpu/wait_matcher.h"

#include <algorithm>

namespace tracerd::decode {
namespace {

constexpr uint64_t kRoundsHeld = 2;
// Jobs make and destroy events all the time, so one is forgotten after about a minute.
constexpr uint64_t kRoundsRemembered = 120;
constexpr size_t kMaxHeld = 1U << 20;

// Correlation ids rise with each call, and may wrap.
int32_t Since(uint32_t earlier, uint32_t later) { return static_cast<int32_t>(later - earlier); }

}  // namespace

bool WaitMatcher::Add(const abi::WaitRecord& record) {
  if (waits_.size() + recording_count_ >= kMaxHeld) return false;
  if (record.kind == abi::WaitKind::kEventRecorded) {
    recordings_[{record.context, record.event}].push_back({record, round_});
    ++recording_count_;
  } else {
    waits_.push_back({record, round_});
  }
  return true;
}

void WaitMatcher::AddPoll(uint32_t correlation) {
  if (polls_.size() < kMaxHeld) polls_[correlation] = round_;
}

std::optional<abi::WaitRecord> WaitMatcher::RecordingBefore(const abi::WaitRecord& wait) const {
  const auto known = recordings_.find(std::pair(wait.context, wait.event));
  if (known == recordings_.end()) return std::nullopt;
  const auto later = std::partition_point(
      known->second.begin(), known->second.end(),
      [&](const Held& held) { return Since(held.record.correlation, wait.correlation) > 0; });
  return later != known->second.begin() ? std::optional(std::prev(later)->record) : std::nullopt;
}

std::vector<WaitMatcher::Matched> WaitMatcher::Release(bool all) {
  ++round_;
  for (auto& [event, list] : recordings_) {
    const uint32_t first = list.front().record.correlation;
    std::ranges::sort(list, {},
                      [&](const Held& held) { return Since(first, held.record.correlation); });
  }
  std::vector<Matched> released;
  std::erase_if(waits_, [&](const Held& held) {
    const bool is_due = all || round_ - held.round > kRoundsHeld;
    if (polls_.contains(held.record.correlation)) return true;
    if (is_due) released.push_back({held.record, RecordingBefore(held.record)});
    return is_due;
  });
  absl::erase_if(polls_, [&](const auto& poll) { return round_ - poll.second > 2 * kRoundsHeld; });

  recording_count_ = 0;
  absl::erase_if(recordings_, [&](auto& entry) {
    std::vector<Held>& list = entry.second;
    if (round_ - list.back().round > kRoundsRemembered) return true;
    // Of those that no held wait can come before, only the last still matters.
    const auto recent = std::ranges::find_if(
        list, [&](const Held& held) { return round_ - held.round <= 2 * kRoundsHeld; });
    if (recent != list.begin()) list.erase(list.begin(), std::prev(recent));
    recording_count_ += list.size();
    return false;
  });
  return released;
}

}  // namespace tracerd::decode
