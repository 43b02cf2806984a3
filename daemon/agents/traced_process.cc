#include "daemon/agents/traced_process.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/parallel.h"
#include "daemon/agents/recording.h"

namespace tracerd::agents {
namespace {

// They take about a millisecond to decode.
constexpr uint64_t kWordsWorthAThread = 1U << 18;

// A read of any other file could block, or never end.
bool IsInProc(int fd) {
  struct statfs system {};
  return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

}  // namespace

TracedProcess::TracedProcess(UniqueFd socket, const ucred& peer, const abi::Hello& hello,
                             MappedRegion region, UniqueFd memory)
    : identity_(Identify(peer, hello)),
      target_{peer.pid, nullptr},
      exit_watch_(std::make_shared<probes::ExitWatch>(socket.get(), peer.pid)),
      agent_(std::make_unique<AgentConnection>(std::move(socket), hello, std::move(region))) {
  if (IsInProc(memory.get())) target_.memory = std::make_shared<UniqueFd>(std::move(memory));
  identity_.description.clock = agent_->clock() == abi::ClockKind::kTsc ? "tsc" : "monotonic";
}

TracedProcess::TracedProcess(ProcessIdentity identity, probes::SampleTarget target,
                             abi::WorkerKind worker)
    : identity_(std::move(identity)),
      announced_{std::nullopt, worker},
      target_(std::move(target)),
      exit_watch_(std::make_shared<probes::ExitWatch>(-1, target_.pid)) {
  identity_.description.clock = "monotonic";
}

std::optional<Place> TracedProcess::place() const {
  const model::Process& who = description();
  return who.rank ? std::optional(Place{*who.rank, who.world_size}) : std::nullopt;
}

bool TracedProcess::ReadAnnouncement() {
  if (!agent_) return false;
  const abi::Header& header = agent_->untrusted_header();
  const uint64_t place = header.place.load(std::memory_order_relaxed);
  const auto rank = static_cast<int32_t>(abi::RankOfPlace(place));
  const auto world_size = static_cast<int32_t>(abi::WorldSizeOfPlace(place));
  Announcement latest;
  // A pool's worker that joins a group is a rank, and so no longer a worker.
  if (rank >= 0 && rank < world_size) {
    latest.place = {rank, world_size};
  } else {
    latest.worker = header.worker.load(std::memory_order_relaxed);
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
  const uint32_t exit_code = agent_ ? agent_->untrusted_header().exit_code.load() : 0;
  if ((exit_code & abi::kExited) == 0) return;
  process.is_gone = process.called_exit = true;
  process.exit_code = exit_code & 0xff;
}

probes::SampleTarget TracedProcess::sample_target() const {
  probes::SampleTarget target = target_;
  // This object can outlive its process, and the pid then be another user's.
  struct stat owner {};
  const bool is_theirs = stat(("/proc/" + std::to_string(target.pid)).c_str(), &owner) == 0 &&
                         (owner.st_uid == identity_.uid || identity_.uid == 0) && !HasExited();
  if (!is_theirs) target.pid = 0;
  if (agent_) {
    target.python_runtime = agent_->untrusted_header().python_runtime.load();
    target.python_minor = agent_->untrusted_header().python_minor.load();
  }
  return target;
}

uint64_t TracedProcess::Drain(decode::HostClock& clock) {
  return DrainAll(std::array{this}, clock);
}

uint64_t TracedProcess::DrainAll(std::span<TracedProcess* const> processes,
                                 decode::HostClock& clock) {
  uint64_t words = 0;
  uint64_t most = 0;
  for (TracedProcess* process : processes) {
    const uint64_t its = process->agent_ ? process->agent_->BeginDrain(clock) : 0;
    words += its;
    most = std::max(most, its);
  }
  // One thread takes the fullest process, so only the rest can pay for more.
  const size_t threads = 1 + (words - most) / kWordsWorthAThread;
  RunInParallel(processes.size(), UsefulThreads(threads), [&](size_t index) {
    if (AgentConnection* agent = processes[index]->agent()) agent->ReadRings();
  });
  for (TracedProcess* process : processes) {
    if (process->agent_) process->agent_->EndDrain();
    for (Recording* recording : process->recordings_) recording->FollowAgent();
    process->probes_.Poll(*process);
    for (Recording* recording : process->recordings_) recording->EndCoverageIfClosed();
  }
  return words;
}

}  // namespace tracerd::agents
