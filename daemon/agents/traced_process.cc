#include "daemon/agents/traced_process.h"

#include <absl/strings/str_split.h>
#include <linux/magic.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/agents/recording.h"
#include "probes/proc_files.h"
#include "proto/clock.h"

namespace tracerd::agents {
namespace {

// 0 if the process is gone.
int64_t ParentOf(int64_t pid) {
  return probes::proc::Stat(probes::proc::ReadFile(pid, "stat")).field(4);
}

// Lines are "hierarchy:controllers:path", and the unified hierarchy's is the last.
std::vector<std::string> CgroupsOf(int32_t pid) {
  std::vector<std::string> paths;
  const std::string text = probes::proc::ReadFile(pid, "cgroup");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const size_t path = line.find(":/");
    if (path != absl::string_view::npos)
      paths.insert(paths.begin(), ToValidUtf8(std::string(line.substr(path + 1))));
  }
  return paths;
}

// A read of any other file could block, or never end.
bool IsInProc(int fd) {
  struct statfs system {};
  return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

}  // namespace

ProcessIdentity Identify(const ucred& peer, const abi::Hello& hello) {
  ProcessIdentity identity;
  auto& [description, ancestors, run, uid, cgroups] = identity;
  run = hello.run;
  uid = peer.uid;
  cgroups = CgroupsOf(peer.pid);
  // The pid that the agent claims is only a label, and never looked up in /proc.
  description.pid = peer.pid != 0 ? peer.pid : hello.pid;
  for (int64_t ancestor = ParentOf(peer.pid); ancestor > 0 && ancestors.size() < 64;
       ancestor = ParentOf(ancestor)) {
    ancestors.push_back(ancestor);
  }
  if (ancestors.empty() && hello.pid == description.pid && hello.parent_pid > 0)
    ancestors.push_back(hello.parent_pid);
  description.parent_pid = ancestors.empty() ? 0 : ancestors.front();
  description.pod = ToValidUtf8(abi::TextOf(hello.pod));
  if (hello.rank >= 0) description.rank = hello.rank;
  if (hello.world_size >= 0) description.world_size = hello.world_size;
  description.job = ToValidUtf8(abi::TextOf(hello.job));
  description.command = ToValidUtf8(abi::TextOf(hello.command));
  return identity;
}

TracedProcess::TracedProcess(UniqueFd socket, const ucred& peer, const abi::Hello& hello,
                             MappedRegion region, UniqueFd memory)
    : socket_(std::move(socket)),
      visible_pid_(peer.pid),
      exit_watch_(std::make_shared<probes::ExitWatch>(socket_.get(), peer.pid)),
      hello_(hello),
      region_(std::move(region)),
      clock_(abi::kHasTsc && untrusted_header().clock == abi::ClockKind::kTsc
                 ? abi::ClockKind::kTsc
                 : abi::ClockKind::kMonotonic),
      identity_(Identify(peer, hello)) {
  if (IsInProc(memory.get())) memory_ = std::make_shared<UniqueFd>(std::move(memory));
  identity_.description.clock = clock_ == abi::ClockKind::kTsc ? "tsc" : "monotonic";
}

StepRule TracedProcess::step_rule() const {
  const uint32_t rule = untrusted_header().step_rule.load(std::memory_order_relaxed);
  return rule < kStepRuleNames.size() ? static_cast<StepRule>(rule) : StepRule::kNone;
}

std::optional<Place> TracedProcess::place() const {
  const model::Process& who = description();
  return who.rank ? std::optional(Place{*who.rank, who.world_size}) : std::nullopt;
}

bool TracedProcess::ReadAnnouncement() {
  const uint64_t place = untrusted_header().place.load(std::memory_order_relaxed);
  const auto rank = static_cast<int32_t>(abi::RankOfPlace(place));
  const auto world_size = static_cast<int32_t>(abi::WorldSizeOfPlace(place));
  Announcement latest;
  // A pool's worker that joins a group is a rank, and so no longer a worker.
  if (rank >= 0 && rank < world_size) {
    latest.place = {rank, world_size};
  } else {
    latest.worker = untrusted_header().worker.load(std::memory_order_relaxed);
  }
  return std::exchange(announced_, latest) != latest;
}

bool TracedProcess::Relabel(std::optional<Place> place) {
  const auto kind = static_cast<size_t>(announced_.worker);
  const char* worker = kind < abi::kWorkerNames.size() ? abi::kWorkerNames[kind] : "other";
  model::Process& who = identity_.description;
  const bool has_moved = place != this->place();
  if (!has_moved && who.worker == worker) return false;
  who.worker = worker;
  if (has_moved) {
    who.rank = place ? std::optional(place->rank) : std::nullopt;
    who.world_size = place ? place->world_size : std::nullopt;
  }
  for (Recording* recording : recordings_) recording->CopyIdentity();
  return true;
}

void TracedProcess::DescribeExit(model::Process& process) const {
  const uint32_t exit_code = untrusted_header().exit_code.load();
  if ((exit_code & abi::kExited) == 0) return;
  process.is_gone = process.called_exit = true;
  process.exit_code = exit_code & 0xff;
}

probes::SampleTarget TracedProcess::sample_target() const {
  // The socket can outlive its process, and the pid then be another user's.
  struct stat owner {};
  const bool is_theirs = stat(("/proc/" + std::to_string(visible_pid_)).c_str(), &owner) == 0 &&
                         (owner.st_uid == identity_.uid || identity_.uid == 0) &&
                         !exit_watch_->HasExited();
  const uint64_t runtime = untrusted_header().python_runtime.load();
  return {is_theirs ? visible_pid_ : 0, memory_, runtime, untrusted_header().python_minor.load()};
}

void TracedProcess::PassOnSamples() {
  if (sampler_) {
    for (const probes::Sampling& sampling : sampler_->Take()) {
      for (Recording* recording : recordings_) recording->AddSampling(sampling);
    }
    native_trouble_ = sampler_->NativeTrouble();
  }
  const uint64_t runtime = untrusted_header().python_runtime.load();
  probes::SamplerSettings wanted{0, false, runtime, untrusted_header().python_minor.load()};
  for (const Recording* recording : recordings_) {
    wanted.rate_hz = std::max(wanted.rate_hz, recording->SampleRate());
    wanted.with_native |=
        recording->SampleRate() != 0 && (recording->window().sources & kSourceNative) != 0;
  }
  // The interpreter is announced once. A process that kept changing it must not get a thread each
  // time.
  if (sampler_ && sampler_->settings().python_runtime != 0) {
    wanted.python_runtime = sampler_->settings().python_runtime;
    wanted.python_minor = sampler_->settings().python_minor;
  }
  if (wanted.python_runtime == 0) wanted.python_minor = 0;
  if (wanted.rate_hz == 0 || exit_watch_->HasExited()) {
    sampler_ = nullptr;
  } else if (!sampler_ || sampler_->settings() != wanted) {
    sampler_ = std::make_unique<probes::Sampler>(sample_target().pid, memory_, wanted);
  }
}

void TracedProcess::AddRecording(Recording* recording) {
  recordings_.push_back(recording);
  MarkScheduleStale();
}

void TracedProcess::RemoveRecording(Recording* recording) {
  std::erase(recordings_, recording);
  if (!recording->has_closed()) MarkScheduleStale();
}

uint64_t TracedProcess::Drain(decode::HostClock& clock) {
  const uint32_t used = std::min(untrusted_header().rings_used.load(), region_.view.ring_count());
  while (rings_.size() < used) rings_.emplace_back(region_.view, rings_.size());
  // Heads first: whatever their records refer to was published before them.
  uint64_t room = region_.view.pool_words();
  for (decode::RingReader& ring : rings_) room -= ring.LoadHead(room);
  dictionary_.CatchUp(region_.view);
  clock.Update();
  for (Recording* recording : recordings_) recording->BeginPass();

  uint64_t words = 0;
  for (decode::RingReader& ring : rings_) words += DrainRing(ring);
  ReportLosses();
  PassOnSamples();
  for (Recording* recording : recordings_) recording->EndPass();
  return words;
}

uint64_t TracedProcess::DrainRing(decode::RingReader& ring) {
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
    const uint64_t total = untrusted_header().lost[cause].load(std::memory_order_relaxed);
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
    for (const abi::Window* window : {&recording->window(), &recording->detail()}) {
      if (recording->has_closed() || window->capture == 0 || schedule.count == abi::kMaxWindows)
        continue;
      schedule.windows[schedule.count++] = *window;
    }
  }
  // If the agent is not reading, it stays stale and is tried again.
  if (send(socket(), &schedule, sizeof(schedule), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return;
  sent_serial_ = schedule.serial;
  is_schedule_stale_ = false;
}

}  // namespace tracerd::agents
