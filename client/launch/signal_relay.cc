#include "client/launch/signal_relay.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <thread>

#include "client/launch/subprocess.h"

namespace tracerd::launch {
namespace {

using namespace std::chrono_literals;

// A scheduler signals a job's processes one by one.
constexpr auto kSentinelPatience = 50ms;

sigset_t SetOf(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// Lets a blocked signal take its effect on this process.
void RaiseNow(int signal) {
  const sigset_t only = SetOf({signal});
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
}

bool IsPendingIn(pid_t process, int signal) {
  const std::string path = "/proc/" + std::to_string(process) + "/status";
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::string status = ReadAt(file.get(), 0, 16384);
  constexpr std::string_view kField = "ShdPnd:";
  const size_t at = status.find(kField);
  return at != std::string::npos &&
         (std::strtoull(&status[at + kField.size()], nullptr, 16) >> (signal - 1) & 1) != 0;
}

}  // namespace

SignalRelay::SignalRelay() {
  std::signal(SIGCHLD, SIG_DFL);
  sigfillset(&relayed_);
  pthread_sigmask(SIG_BLOCK, &relayed_, nullptr);
  StartSentinel();
}

void SignalRelay::StartSentinel() {
  absl::StatusOr<Pipe> input = MakePipe();
  if (!input.ok()) return;
  sentinel_ = Spawn({.command = {"cat"},
                     .environment = {},
                     .input = input->read.get(),
                     .keeps_blocked_signals = true})
                  .value_or(0);
  sentinel_input_ = std::move(input->write);
}

void SignalRelay::EndSentinel() {
  sentinel_input_ = UniqueFd();
  if (sentinel_ == 0) return;
  kill(sentinel_, SIGKILL);  // it may have been stopped along with the job
  WaitFor(std::exchange(sentinel_, 0));
}

bool SignalRelay::SentinelGot(int signal) const {
  const auto deadline = std::chrono::steady_clock::now() + kSentinelPatience;
  while (!IsPendingIn(sentinel_, signal)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

void SignalRelay::Forward(const siginfo_t& info, pid_t job) {
  const bool was_shared = SentinelGot(info.si_signo);
  if (!was_shared || getpgid(job) != getpgrp()) {
    info.si_code == SI_QUEUE ? sigqueue(job, info.si_signo, info.si_value)
                             : kill(job, info.si_signo);
  }
  if (!was_shared) return;
  EndSentinel();
  StartSentinel();
}

int SignalRelay::ForwardUntilExit(pid_t job, const std::function<void(int)>& on_signal) {
  int request_to_stop = 0;
  bool is_job_stopped = false;
  for (;;) {
    for (int status = 0; waitpid(job, &status, WNOHANG | WUNTRACED | WCONTINUED) != 0;) {
      if (!WIFSTOPPED(status) && !WIFCONTINUED(status)) return status;
      is_job_stopped = WIFSTOPPED(status);
    }
    // A shell waits for us to stop, but a job may handle the request and go on.
    if (request_to_stop != 0 && is_job_stopped) RaiseNow(std::exchange(request_to_stop, 0));

    siginfo_t info{};
    const int signal = sigwaitinfo(&relayed_, &info);
    // Our own writes raise SIGPIPE and SIGXFSZ, which must cost neither the job nor the trace.
    const bool is_our_own = info.si_code == SI_USER && info.si_pid == getpid();
    if (signal <= 0 || signal == SIGCHLD || is_our_own) continue;
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) request_to_stop = signal;
    if (signal == SIGCONT) request_to_stop = 0;
    Forward(info, job);
    on_signal(signal);
  }
}

int SignalRelay::TakeRequestToEnd() {
  const sigset_t requests = SetOf({SIGINT, SIGTERM, SIGQUIT});
  const timespec now{};
  return std::max(sigtimedwait(&requests, nullptr, &now), 0);
}

void DieOf(int signal) {
  std::fflush(nullptr);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  RaiseNow(signal);
}

}  // namespace tracerd::launch
