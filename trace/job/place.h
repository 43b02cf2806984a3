#pragma once

#include <cstdint>
#include <string>

namespace tracerd::job {

// A line of the user's Python.
struct Place {
  std::string file;  // empty if unknown
  std::string function;
  uint32_t line = 0;

  bool empty() const { return file.empty(); }
  bool operator==(const Place& other) const { return line == other.line && file == other.file; }
};

// "train.py:21", or nothing.
std::string ShortPlace(const Place& place);
// "augment, train.py:21"
std::string FunctionAndPlace(const Place& place);

}  // namespace tracerd::job
