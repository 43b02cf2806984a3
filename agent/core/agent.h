// The life of the agent in one process: attaching, the control thread, steps, fork and exit.
//
// One lock guards all of it. It is taken before the dictionary's lock and before any source's,
// and is never held while waiting for the daemon. Nothing here is destroyed at exit, and the
// control thread is never joined: the daemon's mapping outlives us, so there is nothing to flush.
#pragma once

#include <string>

#include "agent/core/plugin.h"
#include "proto/shm_abi.h"

namespace tracerd::agent {

enum class GpuSource : bool { kLater, kNow };

// Makes the region, says hello if a daemon is there, and starts the control thread. A new program
// then gives that daemon a moment to answer. Does its work once per process.
void Attach(GpuSource gpu = GpuSource::kNow);
// Call before that, if the job has long been running.
void JoinLate();

// Tries to reach a daemon now, in `runtime_dir` first unless it is empty. Returns the runtime
// directory of the daemon that this process is attached to, or an empty string.
std::string ConnectNow(const std::string& runtime_dir);

// `object` tells several optimizers or models apart; null if the rule has no such thing.
void Step(StepRule rule, const void* object = nullptr);

// Call after Attach. Returns once the source is on, if a capture wants it. Adding it again only
// waits for that.
void AddSource(Source* source);
// Also waits, for up to a minute, while that source starts.
void AddGpuSource();
// Only waits. A window that was held for the source is open afterwards.
void AwaitGpuSource();

// Tells the daemon's sampler where CPython's _PyRuntime is.
void PublishInterpreter(uint32_t minor, const void* runtime);

// Set when the daemon asks for asyncio's tasks, before the sources are told to settle.
inline constinit std::atomic<bool> is_task_list_wanted = false;

// Each corrects what the hello said. A forked child starts without either.
void PublishRank(uint32_t rank, uint32_t world_size);
void PublishWorker(abi::WorkerKind kind);

// See PluginApi::note. Takes only the dictionary's lock, so a source may call it at any time.
void Note(SourceSet sources, const char* text);

}  // namespace tracerd::agent
