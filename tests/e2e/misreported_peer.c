// Preloaded into a daemon, this gives SO_PEERCRED the faults that it has had on gVisor. With
// PEER_IS=asker the peer is the daemon itself, and otherwise it is one of the peer's other threads.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static pid_t AnotherThreadOf(pid_t pid) {
  char path[64];
  snprintf(path, sizeof(path), "/proc/%d/task", pid);
  pid_t found = pid;
  DIR* threads = opendir(path);
  if (threads == NULL) return found;
  for (const struct dirent* each = readdir(threads); each != NULL; each = readdir(threads)) {
    const pid_t thread = atoi(each->d_name);
    if (thread != 0 && thread != pid) found = thread;
  }
  closedir(threads);
  return found;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int getsockopt(int fd, int level, int name, void* value, socklen_t* size) {
  const int result = (int)syscall(SYS_getsockopt, fd, level, name, value, size);
  if (result != 0 || level != SOL_SOCKET || name != SO_PEERCRED) return result;
  struct ucred* peer = value;
  const char* fault = getenv("PEER_IS");
  peer->pid = fault != NULL && strcmp(fault, "asker") == 0 ? getpid() : AnotherThreadOf(peer->pid);
  return 0;
}
