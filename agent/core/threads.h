// The agent's own threads, which must not change when or how the process ends.
#pragma once

#include <optional>

namespace tracerd::agent {

// Starts a detached thread that takes none of the program's signals and lets no exception out.
bool StartThread(const char* name, void (*run)());

int CountOwnThreads();

// The live threads that are not the agent's. While one of the agent's starts or ends, it may count
// too. Empty without /proc.
std::optional<int> CountJobThreads();

// libc exits when a process's last thread ends, which the agent's threads would prevent. Call this
// on one of the job's threads. Once that has ended, a thread of ours waits for the others, and
// exits.
void ExitWithTheJobsLastThread();

void ForgetThreadsInChild();

}  // namespace tracerd::agent
