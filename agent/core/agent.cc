#include "agent/core/agent.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "agent/core/absence.h"
#include "agent/core/daemon_socket.h"
#include "agent/core/dictionary.h"
#include "agent/core/gate.h"
#include "agent/core/gpu_backend.h"
#include "agent/core/identity.h"
#include "agent/core/region.h"
#include "agent/core/ring_writer.h"
#include "agent/core/schedule.h"
#include "agent/core/switches.h"
#include "agent/core/threads.h"
#include "agent/include/tracerd.h"
#include "proto/step_leader.h"

namespace tracerd::agent {
namespace {

using std::chrono::milliseconds;
constexpr milliseconds kFirstRetry(20);
constexpr milliseconds kLongestRetry(800);
constexpr milliseconds kLongestWaitForSchedule(250);
// The daemon takes a process that has not answered in 3 s to be stopped.
constexpr milliseconds kLongestSilence(2000);
constexpr int kGpuPollMilliseconds = 5;

struct StepCounts {
  std::array<uint64_t, kStepRuleNames.size()> by_rule{};
  std::array<StepLeader<const void*>, kStepRuleNames.size()> leaders{};
  // kNamed lasts only as long as its capture, so it never displaces the job's own rule.
  StepRule highest = StepRule::kNone;
};

// What a forked child starts afresh.
struct ProcessState {
  SharedRegion shared;
  abi::Hello hello;
  GuestFd socket;
  std::string connected_dir;  // empty while there is no daemon
  std::condition_variable connection_changed;
  bool has_schedule = false;  // a daemon has sent one
  StepCounts steps;
  const ProcessState* parent = nullptr;  // abandoned, as a thread may have been waiting in it
};

// What a forked child inherits.
struct InheritedState {
  Schedule schedule;
  std::vector<Source*> sources;
  std::vector<std::string> runtime_dirs = abi::RuntimeDirCandidates();
  std::string preferred_dir;
  std::string invitation;  // the last that it or an ancestor took
};

std::mutex lock;
InheritedState* inherited = nullptr;
ProcessState* process = nullptr;
std::array<std::atomic<uint32_t>, kSourceBits> notes;
std::atomic<uint32_t> python_minor;
std::atomic<uint64_t> python_runtime;
std::atomic<uint64_t> place;
std::atomic<abi::WorkerKind> worker;
// Ranks that got their agents at different times count steps alike if all begin with a capture.
std::atomic<bool> is_late_and_unrecorded;

void PublishNotes() {
  abi::Region* region = gate.region.load(std::memory_order_acquire);
  if (region == nullptr) return;
  for (size_t bit = 0; bit < notes.size(); ++bit) {
    region->header.source_notes[bit] = notes[bit].load();
  }
  region->header.python_minor = python_minor.load();
  region->header.python_runtime = python_runtime.load();
  region->header.place = place.load();
  region->header.worker = worker.load();
}

void SetSources(SourceSet sources) {
  const bool is_plain = gate.use_tsc && (sources & (kAttachPending | kWatchSteps)) == 0;
  gate.plain_sources = is_plain ? sources : 0;
  gate.sources = sources;
  if ((sources & kWatchSteps) == 0) gate.step_key = 0;
  std::atomic_ref(tracerd_armed).store(sources != 0 ? 1 : 0);
}

SourceSet WantedOfSources() {
  const Schedule& schedule = inherited->schedule;
  const SourceSet prepared = schedule.Prepared();
  return prepared | (prepared != 0 && schedule.HasOnlyFlightRecorder() ? kOnlyFlightRecorder : 0);
}

void PutScheduleInForce() {
  const Schedule& schedule = inherited->schedule;
  schedule.PublishTo(process->shared.region->header);
  const abi::Window* named = schedule.WindowWithNamedSteps();
  gate.step_name = named != nullptr ? dictionary::InternName(abi::TextOf(named->step_on)) : 0;
  schedule_stamp = Stamp();
  SetSources(schedule.Recording());
  GetGpuBackend().Expect(schedule.WantsDevice());
  for (Source* source : inherited->sources) source->Apply(WantedOfSources());
}

// Opens the windows that waited only for the GPU's source.
void FollowGpu() {
  Schedule& schedule = inherited->schedule;
  if (!schedule.AwaitsDevice()) return;
  schedule.SetReady(GetGpuBackend().Ready());
  if (schedule.OpenReleased(Stamp())) PutScheduleInForce();
}

void SetWindows(std::span<const abi::Window> windows) {
  const StepCounts& steps = process->steps;
  Schedule& schedule = inherited->schedule;
  GpuBackend& gpu = GetGpuBackend();
  if (!windows.empty()) is_late_and_unrecorded = false;
  schedule.SetReady(gpu.Ready());
  if (schedule.Update(windows, steps.highest, Stamp(),
                      steps.by_rule[static_cast<size_t>(steps.highest)])) {
    gpu.CatchUp(GpuBackend::Urgency::kWaitForWork);
  }
  PutScheduleInForce();
}

bool UseNewRegion() {
  const SharedRegion shared = CreateRegion();
  if (shared.region == nullptr) return false;
  process->shared = shared;
  gate.use_tsc = shared.region->header.clock == abi::ClockKind::kTsc;
  gate.region = shared.region;
  dictionary::PublishTo(shared.region);
  PublishSwitches(shared.region->header);
  PublishNotes();
  return true;
}

bool TryDaemonIn(const std::string& dir) {
  if (dir.empty()) return false;
  process->socket = ConnectToDaemon(dir, process->hello, process->shared.memfd.Get());
  if (process->socket.Get() < 0) return false;
  process->connected_dir = dir;
  process->connection_changed.notify_all();
  return true;
}

bool Connect() {
  if (!process->connected_dir.empty()) return true;
  // A program that closed every descriptor took the memfd too.
  if (process->shared.memfd.Get() < 0 && !UseNewRegion()) return false;
  if (std::string own = abi::InvitationFor(getpid()); TryDaemonIn(own)) {
    inherited->invitation = std::move(own);
    return true;
  }
  return TryDaemonIn(inherited->invitation) || TryDaemonIn(inherited->preferred_dir) ||
         std::any_of(inherited->runtime_dirs.begin(), inherited->runtime_dirs.end(), TryDaemonIn);
}

// Waits while the GPU's source starts, but not past that time, nor once the daemon has more to say.
void AwaitGpuOrMessage(const GuestFd& socket, std::chrono::steady_clock::time_point until) {
  while (GetGpuBackend().IsStarting() && std::chrono::steady_clock::now() < until &&
         !AwaitMessage(socket, kGpuPollMilliseconds)) {
  }
  const std::lock_guard held(lock);
  FollowGpu();
}

// Returns whether the daemon said anything, which one that turns us away does not.
bool ServeDaemon(std::unique_lock<std::mutex>& held) {
  const GuestFd socket = process->socket;
  bool was_served = false;
  bool was_idle = false;
  uint32_t hangs = 0;
  uint32_t task_lists = 0;
  abi::Schedule message;
  held.unlock();
  while (ReceiveSchedule(socket, message)) {
    const auto received = std::chrono::steady_clock::now();
    was_served = true;
    held.lock();
    // The note below is for the captures that were running at the time.
    if (std::exchange(was_idle, message.count == 0)) Note(kSourceSpans, nullptr);
    SetWindows({message.windows.data(), message.count});
    if (std::exchange(hangs, message.hangs) != message.hangs)
      GetGpuBackend().CatchUp(GpuBackend::Urgency::kCutWorkShort);
    if (std::exchange(task_lists, message.task_lists) != message.task_lists)
      is_task_list_wanted = true;
    if (!std::exchange(process->has_schedule, true)) process->connection_changed.notify_all();
    const std::vector<Source*> sources = inherited->sources;
    held.unlock();
    for (Source* source : sources) source->Settle();
    AwaitGpuOrMessage(socket, received + kLongestSilence);
    SendApplied(socket, message.serial);
    AwaitGpuOrMessage(socket, std::chrono::steady_clock::time_point::max());
  }
  held.lock();
  if (socket.Get() < 0) {
    Note(kSourceSpans,
         "the program closed tracerd's socket, so it recorded nothing until it had attached "
         "again; leave descriptors that are close-on-exec open");
  }
  process->socket.Close();
  process->connected_dir.clear();
  process->connection_changed.notify_all();
  SetWindows({});
  return was_served;
}

void RunControlThread() {
  std::unique_lock held(lock);
  milliseconds retry = kFirstRetry;
  for (;;) {
    if (Connect() && ServeDaemon(held)) retry = kFirstRetry;
    // The jitter keeps a host's processes from all arriving at a new daemon at once.
    const milliseconds jitter(Stamp() / 1024 % (retry.count() / 4));
    process->connection_changed.wait_for(held, retry + jitter,
                                         [] { return !process->connected_dir.empty(); });
    retry = std::min(retry * 2, kLongestRetry);
  }
}

void BeforeFork() {
  lock.lock();
  for (Source* source : inherited->sources) source->BeforeFork();
  dictionary::LockForFork();
}

void AfterForkInParent() {
  dictionary::UnlockInParent();
  lock.unlock();
}

// Only resets: most children exec at once. The others attach at their first event.
void AfterForkInChild() {
  gate.region = nullptr;
  place = 0;
  worker = abi::WorkerKind::kNone;
  SetSources(kAttachPending);
  this_thread_ring.Forget();
  ForgetThreadsInChild();
  dictionary::UnlockInChild();
  process->socket.Close();
  process->shared.memfd.Close();
  for (Source* source : inherited->sources) source->AfterForkInChild();
  lock.unlock();
}

// Lets the daemon learn the exit code on kernels that tell only the parent.
void RecordExit(int code, void* /*unused*/) {
  if (abi::Region* region = gate.region.load()) {
    region->header.exit_code = abi::kExited | (code & 0xff);
  }
}

void AttachLocked(bool is_forked_child) {
  auto* fresh = new ProcessState;
  fresh->parent = process;
  process = fresh;
  if (!is_forked_child) {
    inherited = new InheritedState;
    RetireRingsAtThreadExit();
    pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
    on_exit(RecordExit, nullptr);
  }
  // The thread that loads the agent into a running job is none of the job's.
  const bool is_jobs_thread = is_forked_child || !is_late_and_unrecorded;
  process->hello = DescribeProcess();
  if (!UseNewRegion()) return ReportAbsence();

  // The windows are published before the hello, so the daemon never sees the process without them.
  if (is_forked_child) {
    inherited->schedule.RestartInChild(Stamp());
  } else {
    const abi::Window run = abi::ParseRun(std::getenv(abi::kRunVariable));
    inherited->schedule.Update({&run, 1}, StepRule::kNone, Stamp());
  }
  inherited->schedule.PublishTo(process->shared.region->header);
  const bool connected = Connect();
  if (!connected) ReportAbsence();
  if (is_jobs_thread) ExitWithTheJobsLastThread();
  if (StartThread("tracerd", RunControlThread) && connected) {
    PutScheduleInForce();
  } else {
    SetWindows({});
  }
}

// A capture that is waiting for this process wants its first events, and those of children that it
// forks at once. A child has its parent's schedule, and a command of `tracectl run` is born with
// one.
void AwaitFirstSchedule(std::unique_lock<std::mutex>& held) {
  if (std::getenv(abi::kRunVariable) != nullptr) return;
  process->connection_changed.wait_for(held, kLongestWaitForSchedule, [] {
    return process->has_schedule || process->connected_dir.empty();
  });
}

bool IsAttached() { return gate.region.load(std::memory_order_acquire) != nullptr; }

void WriteStep(StepRule rule, uint64_t number, uint64_t now) {
  this_thread_ring.Write(3, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kStep, 3, static_cast<uint8_t>(rule));
    record[1] = now;
    record[2] = number;
  });
}

[[gnu::constructor]] void OnLoad() {
  const ErrnoSaver saver;
  // The kernel rounds the length up, so with any larger page it would wipe the gate's neighbours.
  if (sizeof(gate) % getpagesize() == 0) madvise(&gate, sizeof(gate), MADV_WIPEONFORK);
  const char* setting = std::getenv("TRACERD");
  if (setting == nullptr || std::string_view(setting) != "0") SetSources(kAttachPending);
}

}  // namespace

void Attach(GpuSource gpu) {
  if ((gate.sources.load(std::memory_order_acquire) & kAttachPending) == 0) return;
  const ErrnoSaver saver;
  try {
    std::unique_lock held(lock);
    if ((gate.sources & kAttachPending) == 0) return;
    const bool is_forked_child = inherited != nullptr;
    AttachLocked(is_forked_child);
    SetSources(gate.sources & ~kAttachPending);
    if (!is_forked_child) AwaitFirstSchedule(held);
    held.unlock();
    if (gpu == GpuSource::kNow && !is_forked_child) AddGpuSource();
  } catch (const std::exception&) {
    SetSources(gate.sources & ~kAttachPending);  // out of memory
  }
}

void JoinLate() { is_late_and_unrecorded = true; }

std::string ConnectNow(const std::string& runtime_dir) {
  Attach();
  if (!IsAttached()) return {};
  std::unique_lock held(lock);
  // The control thread may not yet have seen the last daemon go.
  process->connection_changed.wait_for(held, kLongestRetry,
                                       [] { return !HasHungUp(process->socket); });
  if (!runtime_dir.empty()) inherited->preferred_dir = runtime_dir;
  Connect();
  return process->connected_dir;
}

void Step(StepRule rule, const void* object) {
  Attach();
  if (!IsAttached()) return;
  const ErrnoSaver saver;
  std::unique_lock held(lock);
  StepCounts& steps = process->steps;
  const auto index = static_cast<size_t>(rule);
  if (rule < steps.highest || !steps.leaders[index].EndsStep(object)) return;
  if (rule != StepRule::kNamed) steps.highest = rule;
  if (is_late_and_unrecorded) return;
  const uint64_t number = ++steps.by_rule[index];
  abi::Header& header = process->shared.region->header;
  if (rule >= StepRule::kNamed || gate.step_name == 0) {
    header.steps.store(number, std::memory_order_relaxed);
    header.step_rule.store(index, std::memory_order_relaxed);
  }

  Schedule& schedule = inherited->schedule;
  if (schedule.IsEmpty()) return;
  const uint64_t now = Stamp();
  const SourceSet before = schedule.Recording();
  if (schedule.AwaitsDevice()) schedule.SetReady(GetGpuBackend().Ready());
  const bool changed = schedule.OnStep(rule, steps.highest, now);
  if (changed) PutScheduleInForce();
  if (((before | schedule.Recording()) & kSourceSpans) != 0) WriteStep(rule, number - 1, now);
  if (!changed) return;
  const std::vector<Source*> sources = inherited->sources;
  held.unlock();
  for (Source* source : sources) source->AfterStep();
}

void AddSource(Source* source) {
  if (!IsAttached()) return;
  {
    const std::lock_guard held(lock);
    std::vector<Source*>& sources = inherited->sources;
    if (std::find(sources.begin(), sources.end(), source) == sources.end()) {
      sources.push_back(source);
    }
    source->Apply(WantedOfSources());
  }
  source->Settle();
}

void AddGpuSource() {
  GetGpuBackend().OnJobUsesGpu();
  AddSource(&GetGpuBackend());
  AwaitGpuSource();
}

void AwaitGpuSource() {
  if (!IsAttached()) return;
  if (GetGpuBackend().IsStarting()) GetGpuBackend().AwaitStart();
  const std::lock_guard held(lock);
  FollowGpu();
}

void PublishInterpreter(uint32_t minor, const void* runtime) {
  python_minor = minor;
  python_runtime = reinterpret_cast<uint64_t>(runtime);
  PublishNotes();
}

void PublishRank(uint32_t rank, uint32_t world_size) {
  place = abi::PackPlace(rank, world_size);
  PublishNotes();
}

void PublishWorker(abi::WorkerKind kind) {
  worker = kind;
  PublishNotes();
}

void Note(SourceSet sources, const char* text) {
  const uint32_t name = text != nullptr ? dictionary::InternName(text) : 0;
  for (size_t bit = 0; bit < notes.size(); ++bit) {
    if ((sources >> bit & 1) != 0) notes[bit] = name;
  }
  PublishNotes();
}

}  // namespace tracerd::agent
