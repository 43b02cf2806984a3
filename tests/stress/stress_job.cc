// A program that treats the agent roughly, on request, and keeps its own accounts.
//
// Each line on stdin is "VERB COUNT EACH". The answer lists "TID:EVENTS" for each thread that wrote
// any. Spans are named after the tid that begins them, so a summary counts them by thread.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <latch>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tracerd.h"

namespace {

std::mutex accounts_lock;
std::map<pid_t, long> accounts;

void Count(pid_t tid, long events) {
  const std::lock_guard held(accounts_lock);
  accounts[tid] += events;
}

void Check(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "stress_job: %s\n", what);
  _exit(1);
}

tracerd_name OwnName() { return tracerd_intern(std::to_string(gettid()).c_str()); }

void WriteSpans(long count) {
  const tracerd_name name = OwnName();
  for (long i = 0; i < count; ++i) tracerd_end(tracerd_begin(name, TRACERD_SPAN));
}

void Spans(long count) {
  WriteSpans(count);
  Count(gettid(), count);
}

std::vector<tracerd_span> Open(long count, tracerd_kind kind) {
  std::vector<tracerd_span> spans(count);
  const tracerd_name name = OwnName();
  for (tracerd_span& span : spans) span = tracerd_begin(name, kind);
  Count(gettid(), count);
  return spans;
}

void Together(long count, long each) {
  std::latch all_have_written(count);
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Spans(each);
      all_have_written.arrive_and_wait();
    });
  }
}

void Churn(long count, long each) {
  constexpr long kAtOnce = 8;
  for (long i = 0; i < count; i += kAtOnce) Together(kAtOnce, each);
}

void Nest(long depth, long /*each*/) {
  for (auto open = Open(depth, TRACERD_SPAN); !open.empty(); open.pop_back()) {
    tracerd_end(open.back());
  }
}

// Ends only the outermost of each group, and that one twice.
void Unbalanced(long count, long each) {
  for (long i = 0; i < count; ++i) {
    const tracerd_span outermost = Open(each, TRACERD_SPAN).front();
    tracerd_end(outermost);
    tracerd_end(outermost);
  }
}

// Another thread ends them, the oldest first.
void HandOff(long count, long is_async) {
  const std::vector<tracerd_span> open = Open(count, is_async != 0 ? TRACERD_ASYNC : TRACERD_SPAN);
  std::jthread([&] {
    for (const tracerd_span span : open) tracerd_end(span);
  });
}

void Names(long count, long bytes) {
  for (long i = 0; i < count; ++i) {
    std::string name = std::to_string(i);
    name.resize(bytes, '.');
    tracerd_end(tracerd_begin(tracerd_intern(name.c_str()), TRACERD_SPAN));
  }
}

void AwaitChild(pid_t child, long events) {
  int status = 0;
  Check(waitpid(child, &status, 0) == child && status == 0, "a child failed");
  Count(child, events);
}

// Inside an open span, and while another thread writes and interns.
void Forks(long count, long each) {
  const tracerd_span open = Open(1, TRACERD_SPAN).front();
  const std::jthread neighbour([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(100)) Spans(10);
  });
  for (long i = 0; i < count; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      tracerd_end(open);
      WriteSpans(each);
      _exit(0);
    }
    AwaitChild(child, each);
  }
  tracerd_end(open);
}

// All of them are alive and attached at one moment.
void Children(long count, long each) {
  int written[2];
  int released[2];
  Check(pipe(written) == 0 && pipe(released) == 0, "no pipe");
  std::vector<pid_t> children(count);
  char byte = 0;
  for (pid_t& child : children) {
    if ((child = fork()) != 0) continue;
    close(released[1]);
    WriteSpans(each);
    _exit(write(written[1], &byte, 1) == 1 && read(released[0], &byte, 1) == 0 ? 0 : 1);
  }
  for (long i = 0; i < count; ++i) Check(read(written[0], &byte, 1) == 1, "a child is silent");
  std::puts("all alive");
  std::fflush(stdout);
  Check(std::scanf(" %c", &byte) == 1, "stdin ended");
  for (const int fd : {written[0], written[1], released[0], released[1]}) close(fd);
  for (const pid_t child : children) AwaitChild(child, each);
}

// Had the agent's thread not blocked it, the signal would go there and end the process.
void AwaitSignals(long count, long each) {
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  for (int i = 0, received = 0; i < count; ++i) {
    kill(getpid(), SIGTERM);
    Spans(each);
    Check(sigwait(&wanted, &received) == 0, "no signal came");
  }
  pthread_sigmask(SIG_UNBLOCK, &wanted, nullptr);
}

// Threads and an exit handler go on writing while the process ends.
void ExitWhileWriting(long code, long threads) {
  std::atexit([] { WriteSpans(1000); });
  for (long i = 0; i < threads; ++i) {
    std::thread([] {
      for (;; usleep(10)) WriteSpans(100);
    }).detach();
  }
  std::exit(static_cast<int>(code));
}

void Exec(long /*count*/, long /*each*/) {
  execl("/proc/self/exe", "stress_job", static_cast<char*>(nullptr));
  Check(false, "exec failed");
}

// The numbers of the agent's descriptors go to a file of ours.
void CloseAll(long /*count*/, long /*each*/) {
  close_range(3, ~0U, 0);
  for (int i = 0; i < 8; ++i) open("/dev/null", O_RDONLY | O_CLOEXEC);
}

}  // namespace

int main() {
  const std::map<std::string, void (*)(long, long)> verbs = {
      {"spans", [](long count, long) { Spans(count); }},
      {"open", [](long count, long) { Open(count, TRACERD_SPAN); }},
      {"together", Together},
      {"churn", Churn},
      {"nest", Nest},
      {"unbalanced", Unbalanced},
      {"hand_off", HandOff},
      {"names", Names},
      {"forks", Forks},
      {"children", Children},
      {"signals", AwaitSignals},
      {"exit", ExitWhileWriting},
      {"exec", Exec},
      {"close_all", CloseAll}};
  // So that thousands of threads fit under a cap on memory.
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, size_t{128} << 10);
  pthread_setattr_default_np(&small_stack);

  tracerd_init();
  std::puts("ready");
  char verb[16];
  long count = 0;
  long each = 0;
  while (std::fflush(stdout) == 0 && std::scanf("%15s %ld %ld", verb, &count, &each) == 3) {
    Check(verbs.contains(verb), "unknown verb");
    verbs.at(verb)(count, each);
    for (const auto& [tid, events] : accounts) std::printf("%d:%ld ", tid, events);
    accounts.clear();
    std::puts("");
  }
}
