// A strict stand-in for libcuda and libcupti, for tests on machines without a GPU.
//
// A test program calls StandinCall where it would call CUDA. The stand-in reports that through the
// real Activity API, as real record structs, late and out of order. Any use that NVIDIA's headers
// forbid ends the process with kStandinViolation, even where the real library would stay silent.
// That does not hold for torch's own Kineto, which runs against it once runtime.cc is loaded too.
//
// The environment steers it:
//   STANDIN_LOG                a file that gets a line at each subscribe, unsubscribe and finalize
//   STANDIN_VERSION            the CUPTI API version, which sets the records' sizes
//   STANDIN_SUBSCRIBE_RESULT   what cuptiSubscribe returns
//   STANDIN_START_MS           how long the first cuptiSubscribe takes
//   STANDIN_START_AFTER        a file, until whose creation cuptiSubscribe does not return
//   STANDIN_PER_THREAD         puts a kernel in the buffer of the thread that launched it
//   STANDIN_MISSES_OLD_GRAPHS  reports a graph's kernels only in the first subscription
//   STANDIN_REAL_CUPTI         a real libcupti, which gives the version and walks the buffers
//   STANDIN_DRIVER_VERSION     the newest CUDA that the driver supports, as 12080
//   STANDIN_LATE_INJECTION     makes cuInit look done, and hold its lock, before it injects
//   STANDIN_FIRST_CORRELATION  the first correlation id
//   STANDIN_DROP_ONE_IN        drops records at random, and counts them as CUPTI does
//   STANDIN_SEED               for that, and for the order and delay of buffers
//   STANDIN_LAG_MS             the longest delay of a buffer
//   STANDIN_IS_STUB            makes the driver act as the toolkit's stub
//   CUDA_VISIBLE_DEVICES       which of the four A100s the process sees, in that order
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

inline constexpr int kStandinViolation = 97;

enum class StandinWorkKind : uint32_t { kKernel, kMemcpy, kMemset };

struct StandinWork {
  StandinWorkKind kind;
  uint32_t stream;
  uint64_t duration_ns;
  const char* kernel_name;
  uint8_t copy_kind;
  uint8_t source_memory;
  uint8_t target_memory;
  uint32_t device = 0;  // its context is one more
  std::array<int32_t, 3> grid = {64, 1, 1};
  std::array<int32_t, 3> block = {128, 1, 1};
  uint16_t registers = 0;
  int32_t shared_bytes = 0;
  int64_t delay_ns = 1000;  // from its launch; negative as when the clocks disagree
  bool has_times = true;
  uint64_t graph_node = 0;
};

extern "C" {

// One runtime or driver call on this thread, which launches `count` pieces of work. With a null
// name, the work was launched before recording began, and no call is reported.
void StandinCall(bool is_driver, uint32_t callback_id, const char* name, const StandinWork* work,
                 size_t count);
void StandinLaunchKernel(const char* kernel_name, uint64_t duration_ns);

// Each is a runtime call with its record. The kinds are CUPTI's.
void StandinRecordEvent(uint32_t stream, uint32_t event);
void StandinWait(uint32_t kind, uint32_t stream, uint32_t event);
void StandinOverhead(uint32_t kind);
// cudaEventQuery, whose record looks like that of a wait for the event.
void StandinPoll(uint32_t event, bool is_done);
// Launches one kernel for each node, from `first_node` on.
void StandinLaunchGraph(uint64_t first_node, size_t nodes);
// What some other client of CUPTI does, unseen: it leaves a clock that is not in nanoseconds.
void StandinReplaceClock();

int StandinClockRegistrations();
bool StandinRecordsCalls();

// Adds a node to the graph being captured or, with an original, to an instantiated one.
void StandinGraphNode(uint64_t node, uint64_t original);

// In the stand-in's libcuda.
bool StandinDriverWasProbed();
bool StandinDriverIsInitialized();
bool StandinIsInjecting();
int StandinDriverPolls();
int StandinDriverMajor();
// As a call does that needs the driver's own lock.
void StandinPassDriverLock();
}
