#include "daemon/traced_process.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>

#include "daemon/recording.h"
#include "proto/clock.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

// 0 if the process is gone.
int64_t ParentOf(int64_t pid) {
  const UniqueFd file(
      open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  const std::string stat = ReadAt(file.get(), 0, 256);
  const size_t name_end = stat.rfind(')');  // "pid (name) S ppid ..."
  if (name_end == std::string::npos || name_end + 4 >= stat.size()) return 0;
  return std::strtoll(&stat[name_end + 4], nullptr, 10);
}

}  // namespace

TracedProcess::TracedProcess(UniqueFd socket, int32_t pid, const abi::Hello& hello,
                             MappedRegion region)
    : socket_(std::move(socket)),
      exit_watch_(std::make_shared<ExitWatch>(socket_.get(), pid)),
      hello_(hello),
      region_(std::move(region)),
      clock_(abi::kHasTsc && region_->header.clock == abi::ClockKind::kTsc
                 ? abi::ClockKind::kTsc
                 : abi::ClockKind::kMonotonic) {
  description_.pid = pid;
  description_.parent_pid = ParentOf(pid);
  if (description_.parent_pid == 0 && hello.pid == pid) description_.parent_pid = hello.parent_pid;
  for (int64_t ancestor = description_.parent_pid; ancestor > 0 && ancestors_.size() < 64;
       ancestor = ParentOf(ancestor)) {
    ancestors_.push_back(ancestor);
  }
  if (hello.rank >= 0) description_.rank = hello.rank;
  if (hello.world_size >= 0) description_.world_size = hello.world_size;
  description_.job = ToValidUtf8(abi::TextOf(hello.job));
  description_.command = ToValidUtf8(abi::TextOf(hello.command));
  description_.clock = clock_ == abi::ClockKind::kTsc ? "tsc" : "monotonic";
}

StepRule TracedProcess::step_rule() const {
  const uint32_t rule = region_->header.step_rule.load(std::memory_order_relaxed);
  return rule < kStepRuleNames.size() ? static_cast<StepRule>(rule) : StepRule::kNone;
}

bool TracedProcess::DescendsFrom(int64_t pid) const {
  return std::find(ancestors_.begin(), ancestors_.end(), pid) != ancestors_.end();
}

void TracedProcess::AddRecording(Recording* recording) {
  recordings_.push_back(recording);
  MarkScheduleStale();
}

void TracedProcess::RemoveRecording(Recording* recording) { std::erase(recordings_, recording); }

uint64_t TracedProcess::Drain(HostClock& clock) {
  const uint32_t used = std::min(region_->header.rings_used.load(), abi::kMaxRings);
  while (rings_.size() < used) rings_.emplace_back(*region_, rings_.size());
  // Heads first: whatever their records refer to was published before them.
  for (RingReader& ring : rings_) ring.LoadHead();
  dictionary_.CatchUp(*region_);
  clock.Update();
  for (Recording* recording : recordings_) recording->BeginPass();

  uint64_t words = 0;
  for (RingReader& ring : rings_) words += DrainRing(ring);
  ReportLosses();
  for (Recording* recording : recordings_) recording->EndPass();
  return words;
}

uint64_t TracedProcess::DrainRing(RingReader& ring) {
  uint64_t words = 0;
  abi::Chunk buffer;
  for (auto copy = ring.CopyNext(buffer); !copy.empty(); copy = ring.CopyNext(buffer)) {
    words += copy.size();
    for (Recording* recording : recordings_) recording->AddRecords(ring.owner(), copy);
  }
  const uint64_t dropped = ring.TakeDropped();
  const bool has_exited = ring.ReleaseIfRetired();
  for (Recording* recording : recordings_) {
    if (dropped != 0) recording->AddDropped(ring.owner(), dropped);
    if (ring.is_corrupt()) recording->NoteCorruption();
    if (has_exited) recording->OnThreadExit(ring.owner());
  }
  return words;
}

void TracedProcess::ReportLosses() {
  for (size_t cause = 0; cause < losses_seen_.size(); ++cause) {
    const uint64_t total = region_->header.lost[cause].load(std::memory_order_relaxed);
    const uint64_t seen = std::exchange(losses_seen_[cause], total);
    if (total <= seen) continue;
    for (Recording* recording : recordings_) {
      recording->AddLoss(static_cast<abi::Loss>(cause), total - seen);
    }
  }
}

void TracedProcess::SendScheduleIfStale() {
  if (!is_schedule_stale_) return;
  abi::Schedule schedule;
  schedule.serial = sent_serial_ + 1;
  for (const Recording* recording : recordings_) {
    if (recording->has_closed() || schedule.count == abi::kMaxWindows) continue;
    schedule.windows[schedule.count++] = recording->window();
  }
  // If the agent is not reading, it stays stale and is tried again.
  if (send(socket(), &schedule, sizeof(schedule), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return;
  sent_serial_ = schedule.serial;
  is_schedule_stale_ = false;
}

}  // namespace tracerd
