/* A C program that uses the agent in the ways that test_c_api.py names. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tracerd.h"

static void Spans(const char* text, long count) {
  const tracerd_name name = tracerd_intern(text);
  for (long i = 0; i < count; ++i) tracerd_end(tracerd_begin(name, TRACERD_SPAN));
}

static int Basics(void) {
  errno = EDOM;
  for (int step = 0; step < 3; ++step) {
    const tracerd_span outer = tracerd_begin(tracerd_intern("outer"), TRACERD_SPAN);
    tracerd_end(tracerd_begin(tracerd_intern("my::op"), TRACERD_OP));
    tracerd_instant(tracerd_intern("mark"));
    tracerd_counter(tracerd_intern("loss"), 0.5 * step);
    tracerd_end(outer);
    tracerd_step();
  }
  return errno == EDOM ? 0 : 1;
}

static void* NumberedThread(void* number) {
  char name[32];
  snprintf(name, sizeof(name), "thread %ld", *(long*)number);
  Spans(name, 10);
  return NULL;
}

static int Threads(long count) {
  for (long i = 0; i < count; ++i) {
    pthread_t thread;
    pthread_create(&thread, NULL, NumberedThread, &i);
    pthread_join(thread, NULL);
  }
  return 0;
}

static void* BeginRequest(void* span) {
  *(tracerd_span*)span = tracerd_begin(tracerd_intern("request"), TRACERD_ASYNC);
  return NULL;
}

static int EndElsewhere(void) {
  tracerd_span span = 0;
  pthread_t thread;
  pthread_create(&thread, NULL, BeginRequest, &span);
  pthread_join(thread, NULL);
  Spans("between", 1);
  tracerd_end(span);
  return 0;
}

static int Fork(pid_t (*fork_somehow)(void), char* program) {
  const tracerd_name early = tracerd_intern("named before the fork");
  const tracerd_span open = tracerd_begin(tracerd_intern("open across the fork"), TRACERD_SPAN);
  const pid_t child = fork_somehow();
  tracerd_end(open);
  if (child == 0) {
    tracerd_end(tracerd_begin(early, TRACERD_SPAN));
    Spans("child", 5);
    if (program != NULL) execl(program, program, "basics", (char*)NULL);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  Spans("parent", 2);
  return status != 0;
}

static tracerd_name handler_name;
static volatile sig_atomic_t handled;

static void OnAlarm(int signal) {
  (void)signal;
  tracerd_instant(handler_name); /* NOLINT(bugprone-signal-handler): tracerd.h allows it */
  handled = handled + 1;
}

static int Signals(void) {
  tracerd_init();
  handler_name = tracerd_intern("handler");
  signal(SIGALRM, OnAlarm);
  struct itimerval often = {{0, 50}, {0, 50}};
  setitimer(ITIMER_REAL, &often, NULL);
  long spans = 0;
  for (; handled < 200; spans += 100) Spans("main", 100);
  signal(SIGALRM, SIG_IGN);
  printf("%ld\n", spans + handled);
  return 0;
}

static int DistinctNames(long count) {
  for (long i = 0; i < count; ++i) {
    char name[32];
    snprintf(name, sizeof(name), "request %ld", i);
    tracerd_instant(tracerd_intern(name));
  }
  return 0;
}

/* Closes what the agent has open, and reuses the numbers for a file that must stay empty. */
static void CloseEverything(const char* path) {
  close_range(3, ~0U, 0);
  for (int i = 0; i < 8; ++i) open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

/* Obeys lines on stdin, and answers each. */
static int Serve(void) {
  tracerd_init();
  char verb[16];
  char name[256];
  long count = 0;
  int status = 0;
  for (puts("ready"); fflush(stdout), scanf("%15s %255s %ld", verb, name, &count) == 3;
       puts("done")) {
    while (strcmp(verb, "await_capture") == 0 && !tracerd_active()) usleep(1000);
    if (strcmp(verb, "spans") == 0) Spans(name, count);
    if (strcmp(verb, "op") == 0) tracerd_end(tracerd_begin(tracerd_intern(name), TRACERD_OP));
    if (strcmp(verb, "open") == 0) tracerd_begin(tracerd_intern(name), TRACERD_SPAN);
    if (strcmp(verb, "close_all") == 0) CloseEverything(name);
    if (strcmp(verb, "check_fds") == 0) status |= fcntl(3, F_GETFD) | fcntl(4, F_GETFD);
    for (long i = 0; strcmp(verb, "steps") == 0 && i < count; ++i) {
      Spans(name, 1);
      tracerd_step();
    }
  }
  return status != 0;
}

static int Handle(void) {
  const int64_t handle = (int64_t)1 << 40;
  tracerd_end(tracerd_begin_with_handle(tracerd_intern("op"), TRACERD_OP, handle));
  tracerd_describe_handle(handle, "TOP(Net)::forward.head(Head)::forward.",
                          "File \"net.py\", line 7, in forward");
  return 0;
}

int main(int argc, char** argv) {
  const char* scenario = argc > 1 ? argv[1] : "";
  const long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
  if (strcmp(scenario, "basics") == 0) return Basics();
  if (strcmp(scenario, "handle") == 0) return Handle();
  if (strcmp(scenario, "threads") == 0) return Threads(count);
  if (strcmp(scenario, "end-elsewhere") == 0) return EndElsewhere();
  if (strcmp(scenario, "fork") == 0) return Fork(fork, NULL);
  if (strcmp(scenario, "raw-fork") == 0) return Fork(_Fork, NULL);
  if (strcmp(scenario, "exec") == 0) return Fork(fork, argv[0]);
  if (strcmp(scenario, "signals") == 0) return Signals();
  if (strcmp(scenario, "names") == 0) return DistinctNames(count);
  if (strcmp(scenario, "serve") == 0) return Serve();
  return 2;
}
