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

SignalRelay::SignalRelay()
    : relayed_(SetOf({SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})) {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t blocked = relayed_;
  sigaddset(&blocked, SIGPIPE);  // a closed stderr must not cost the trace
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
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
  if (sentinel_ != 0) WaitFor(std::exchange(sentinel_, 0));
}

bool SignalRelay::SentinelGot(int signal) const {
  const auto deadline = std::chrono::steady_clock::now() + kSentinelPatience;
  while (!IsPendingIn(sentinel_, signal)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

int SignalRelay::ForwardUntilExit(pid_t job) {
  int status = 0;
  while (waitpid(job, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&relayed_, nullptr);
    if (signal <= 0 || signal == SIGCHLD) continue;
    const bool was_shared = SentinelGot(signal);
    if (!was_shared || getpgid(job) != getpgrp()) kill(job, signal);
    if (!was_shared) continue;
    EndSentinel();
    StartSentinel();
  }
  return status;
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
  const sigset_t only = SetOf({signal});
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
}

}  // namespace tracerd::launch
