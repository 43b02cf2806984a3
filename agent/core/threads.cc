#include "agent/core/threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <string>
#include <thread>

#include "agent/core/guest.h"
#include "agent/core/read_file.h"

namespace tracerd::agent {
namespace {

using std::chrono::milliseconds;
constexpr milliseconds kLongestPause(200);

// A thread counts from after its start until before its end, so the difference is never too high.
std::atomic<int> started;
std::atomic<int> ended;

// A child that skipped the fork handlers has neither these threads nor the right counts.
std::atomic<pid_t> watched_process;
sigset_t signals_of_watched_thread;

void ExitOnceAlone() {
  for (milliseconds pause(1); CountJobThreads() != 0; pause = std::min(pause * 2, kLongestPause)) {
    std::this_thread::sleep_for(pause);
  }
  // Exit handlers may take long, and the job's own thread would have taken signals in them.
  pthread_sigmask(SIG_SETMASK, &signals_of_watched_thread, nullptr);
  std::exit(0);
}

void OnWatchedThreadEnding(void* /*unused*/) {
  if (watched_process.exchange(0) != getpid()) return;
  pthread_sigmask(SIG_SETMASK, nullptr, &signals_of_watched_thread);
  if (!StartThread("tracerd-exit", ExitOnceAlone) && CountJobThreads() == 1) std::exit(0);
}

}  // namespace

bool StartThread(const char* name, void (*run)()) {
  const auto trampoline = [](void* function) -> void* {
    try {
      reinterpret_cast<void (*)()>(function)();
    } catch (const std::exception&) {
      // Out of memory: tracing ends here, the job does not.
    }
    ++ended;
    return nullptr;
  };
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const bool has_started =
      pthread_create(&thread, nullptr, trampoline, reinterpret_cast<void*>(run)) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (has_started) {
    ++started;
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  return has_started;
}

int CountOwnThreads() { return started - ended; }

std::optional<int> CountJobThreads() {
  const ErrnoSaver saver;
  // In this order, every thread that is taken for ours was there when the kernel counted.
  const int started_before = started;
  const std::string stat = ReadFileStart("/proc/self/stat");
  const int own = started_before - ended;

  // After the name come the first thread's state and, 17 fields on, the number of threads.
  size_t at = stat.rfind(") ");
  if (at == std::string::npos) return std::nullopt;
  const bool first_has_ended = stat[at + 2] == 'Z';
  for (int field = 0; field < 18 && at != std::string::npos; ++field) at = stat.find(' ', at + 1);
  const int all = at != std::string::npos ? std::atoi(&stat[at]) : 0;
  if (all <= 0) return std::nullopt;
  return all - own - (first_has_ended ? 1 : 0);
}

void ExitWithTheJobsLastThread() {
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, OnWatchedThreadEnding) == 0;
  watched_process = getpid();
  if (has_key) pthread_setspecific(key, &key);
}

void ForgetThreadsInChild() { started = ended = 0; }

}  // namespace tracerd::agent
