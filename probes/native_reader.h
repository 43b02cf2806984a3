// Unwinds and names another process's native stacks with libdw, from the files that it has mapped.
#pragma once

#include <memory>
#include <optional>

#include "probes/sampling.h"

namespace tracerd::probes {

inline constexpr std::string_view kLibcFiles =
    "*/libc.so.6*|*/libc-2.*|*/libpthread.so*|*/libpthread-2.*";

class NativeReader {
 public:
  explicit NativeReader(SampleTarget target);
  NativeReader(const NativeReader&) = delete;
  NativeReader& operator=(const NativeReader&) = delete;
  ~NativeReader();

  // Outermost first. It ends below the innermost frame of Python's own loop, if `above_python`.
  // Fails as ReadThreadState does.
  absl::StatusOr<std::vector<SampledFrame>> ReadStack(uint32_t tid, bool above_python);

  struct Symbol {
    uint64_t address;
    uint64_t size;
    std::string file;
  };
  // In the executable or in libpython.
  std::optional<Symbol> FindPythonSymbol(const char* name);
  std::optional<Symbol> FindLibcSymbol(const char* name);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace tracerd::probes
