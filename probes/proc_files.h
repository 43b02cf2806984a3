// What /proc says of a process and its threads.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "probes/sampling.h"

namespace tracerd::probes::proc {

// The start of a file that the kernel makes up, or nothing.
std::string ReadPath(const std::string& path, size_t most = 4096);
// The start of /proc/PID/NAME, or nothing.
std::string ReadFile(int64_t pid, const std::string& name);

// A file that is read again and again. Opening it costs more than reading it, so it stays open,
// unless many already do.
class KeptFile {
 public:
  KeptFile() = default;
  KeptFile(const KeptFile&) = delete;
  KeptFile& operator=(const KeptFile&) = delete;
  ~KeptFile();

  // Of /proc/PID/task/TID/NAME, which is the same each time.
  std::string Read(int32_t pid, uint32_t tid, const char* name);

 private:
  UniqueFd file_;
};

// Of a line such as "rchar: 12", or its last if it has several.
std::optional<uint64_t> NumberAfter(const std::string& text, const char* label);

// Of a line such as "SigBlk: 00ff"; 0 if there is none.
uint64_t MaskAfter(const std::string& text, std::string_view label);

// Its arguments, with spaces between them.
std::string ReadCommand(int64_t pid);

// 0 if the process is gone.
int64_t ParentOf(int64_t pid);

// As it was started.
std::map<std::string, std::string> ReadEnvironment(int64_t pid);

// A `stat` file.
class Stat {
 public:
  explicit Stat(std::string text);

  std::string name() const;
  // Such as 'R' or 'Z'; 0 if it could not be read.
  char state() const;
  // Numbered as in proc(5); 0 if it is missing.
  int64_t field(int number) const;

 private:
  std::string text_;
  size_t name_end_;
};

// From a thread's id in the process's pid namespace to its id in ours.
std::map<uint32_t, uint32_t> ListThreads(int32_t pid);

// Since the thread began. All are 0 where the kernel keeps none.
struct SchedulerCounts {
  int64_t run_time = 0;
  int64_t core_wait = 0;
  int64_t turns = 0;  // on a core
};
SchedulerCounts ParseSchedulerCounts(std::string schedstat);

// What a thread in that state waits for, by the kernel's function that `wchan` names.
model::Wait WaitIn(char state, std::string_view function);

// But for `machine`.
std::optional<Usage> ReadUsage(int32_t pid);

}  // namespace tracerd::probes::proc
