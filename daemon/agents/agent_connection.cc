#include "daemon/agents/agent_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <bit>

#include "daemon/agents/agent_recording.h"
#include "proto/clock.h"

namespace tracerd::agents {

AgentConnection::AgentConnection(UniqueFd socket, const abi::Hello& hello, MappedRegion region)
    : socket_(std::move(socket)),
      hello_(hello),
      region_(std::move(region)),
      clock_(abi::kHasTsc && untrusted_header().clock == abi::ClockKind::kTsc
                 ? abi::ClockKind::kTsc
                 : abi::ClockKind::kMonotonic) {}

StepRule AgentConnection::step_rule() const {
  const uint32_t rule = untrusted_header().step_rule.load(std::memory_order_relaxed);
  return rule < kStepRuleNames.size() ? static_cast<StepRule>(rule) : StepRule::kNone;
}

const abi::WindowSlot* AgentConnection::FindSlot(uint64_t capture) const {
  for (const abi::WindowSlot& slot : untrusted_header().windows) {
    if (slot.capture.load() == capture) return &slot;
  }
  return nullptr;
}

uint32_t AgentConnection::NoteOn(SourceSet source) const {
  return untrusted_header().source_notes[std::countr_zero(source)].load();
}

void AgentConnection::AddRecording(AgentRecording* recording) {
  recordings_.push_back(recording);
  MarkScheduleStale();
}

void AgentConnection::RemoveRecording(AgentRecording* recording) {
  std::erase(recordings_, recording);
  if (!recording->has_closed()) MarkScheduleStale();
}

uint64_t AgentConnection::BeginDrain(decode::HostClock& clock) {
  const uint32_t used = std::min(untrusted_header().rings_used.load(), region_.view.ring_count());
  while (rings_.size() < used) rings_.emplace_back(region_.view, rings_.size());
  // Heads first: whatever their records refer to was published before them.
  uint64_t room = region_.view.pool_words();
  for (decode::RingReader& ring : rings_) room -= ring.LoadHead(room);
  dictionary_.CatchUp(region_.view);
  clock.Update();
  for (AgentRecording* recording : recordings_) recording->BeginPass();
  return region_.view.pool_words() - room;
}

void AgentConnection::ReadRings() {
  for (decode::RingReader& ring : rings_) DrainRing(ring);
}

void AgentConnection::EndDrain() {
  ReportLosses();
  for (AgentRecording* recording : recordings_) recording->EndPass();
}

void AgentConnection::DrainRing(decode::RingReader& ring) {
  abi::Chunk buffer;
  for (auto copy = ring.CopyNext(buffer); !copy.empty(); copy = ring.CopyNext(buffer)) {
    for (AgentRecording* recording : recordings_) recording->AddRecords(ring.owner(), copy);
  }
  const uint64_t dropped = ring.TakeDropped();
  const bool has_exited = ring.ReleaseIfRetired();
  for (AgentRecording* recording : recordings_) {
    if (dropped != 0) recording->AddDropped(ring.owner(), dropped);
    if (ring.is_corrupt()) recording->NoteCorruption();
    if (has_exited) recording->OnThreadExit(ring.owner());
  }
}

void AgentConnection::ReportLosses() {
  for (size_t cause = 0; cause < losses_seen_.size(); ++cause) {
    const uint64_t total = untrusted_header().lost[cause].load(std::memory_order_relaxed);
    const uint64_t seen = std::exchange(losses_seen_[cause], total);
    if (total <= seen) continue;
    for (AgentRecording* recording : recordings_) {
      recording->AddLoss(static_cast<abi::Loss>(cause), total - seen);
    }
  }
}

void AgentConnection::SendScheduleIfStale() {
  if (!is_schedule_stale_) return;
  abi::Schedule schedule;
  schedule.serial = sent_serial_ + 1;
  schedule.hangs = hangs_;
  schedule.task_lists = task_lists_;
  for (const AgentRecording* recording : recordings_) {
    for (const abi::Window& window : recording->WantedWindows()) {
      if (schedule.count != abi::kMaxWindows) schedule.windows[schedule.count++] = window;
    }
  }
  // If the agent is not reading, it stays stale and is tried again.
  if (send(socket_.get(), &schedule, sizeof(schedule), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return;
  sent_serial_ = schedule.serial;
  is_schedule_stale_ = false;
}

}  // namespace tracerd::agents
