// Turns the calling thread's Python stack into a dictionary id, without the GIL.
//
// That is safe because a thread's frames, and the code objects that they hold, cannot change or be
// freed while the thread itself is in an operator.
#pragma once

namespace tracerd::agent::python {

void StartStackWalker();

// Call before the interpreter finalizes, when it frees the frames of threads that still run.
void StopStackWalker();

}  // namespace tracerd::agent::python
