// What /proc says of a process and its threads.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "probes/sampling.h"

namespace tracerd::probes::proc {

// The start of /proc/PID/NAME, or nothing.
std::string ReadFile(int64_t pid, const std::string& name);

// Its arguments, with spaces between them.
std::string ReadCommand(int64_t pid);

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

std::optional<Usage> ReadUsage(int32_t pid);

}  // namespace tracerd::probes::proc
