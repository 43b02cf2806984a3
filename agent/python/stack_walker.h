// Turns the calling thread's Python stack into a dictionary id, without the GIL.
//
// That is safe because a thread's frames, and the code objects that they hold, cannot change or be
// freed while the thread itself is in an operator.
#pragma once

#include <cstdint>
#include <span>

namespace tracerd::agent::python {

struct CodePlace {
  void* code;
  int offset;  // in bytes
};

// The dictionary id of a stack that no thread runs. The outermost place comes first.
uint32_t InternPlaces(std::span<const CodePlace> places);

void StartStackWalker();

// Call before the interpreter finalizes, when it frees the frames of threads that still run.
void StopStackWalker();

}  // namespace tracerd::agent::python
