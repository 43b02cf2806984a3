// Samples all threads of one process: the Python threads, or with native stacks every thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "probes/native_reader.h"
#include "probes/proc_files.h"
#include "probes/python_reader.h"

namespace tracerd::probes {

class ProcessReader {
 public:
  explicit ProcessReader(SampleTarget target)
      : target_(std::move(target)), python_(PythonReader::For(target_)) {}

  // Fills in `threads` and `torn`.
  Sampling Read(bool with_native);
  // Why there are no native stacks, or empty.
  const std::string& native_trouble() const { return native_trouble_; }

 private:
  struct KnownThread {
    ThreadSample last;
    std::vector<SampledFrame> python_frames;
    uint32_t samples_at_rest = 0;
    proc::KeptFile stat;
    proc::KeptFile schedstat;
    proc::KeptFile wchan;
    // As last read.
    int64_t time = 0;
    proc::SchedulerCounts counts;
    int64_t page_faults = 0;
  };

  void ReadThread(PythonThread thread, bool with_native, Sampling& sampling);
  // All but the stack. `tid` is in our namespace.
  ThreadSample ReadState(const PythonThread& thread, uint32_t tid, KnownThread& known) const;
  void ListThreads();
  SampledStack Share(std::vector<SampledFrame> frames);

  SampleTarget target_;
  std::optional<PythonReader> python_;
  std::optional<NativeReader> native_;
  std::string native_trouble_;
  std::map<uint32_t, uint32_t> our_tids_;
  std::map<uint32_t, KnownThread> known_;
  absl::flat_hash_map<uint64_t, SampledStack> stacks_;  // by hash
  size_t shared_frames_ = 0;
  bool is_gil_held_ = false;
};

// For a process without an agent, with our own permissions.
absl::StatusOr<SampleTarget> OpenSampleTarget(int32_t pid, bool needs_python);

}  // namespace tracerd::probes
