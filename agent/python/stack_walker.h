// Turns the calling thread's Python stack into a dictionary id, without the GIL.
//
// That is safe because a thread's frames, and the code objects that they hold, cannot change or be
// freed while the thread itself is in an operator.
#pragma once

#include <string_view>

namespace tracerd::agent::python {

// Call with the GIL. False if this version's layout is unknown.
bool StartStackWalker(int python_minor);

// Call before the interpreter finalizes, when it frees the frames of threads that still run.
void StopStackWalker();

// Says whose code lies under `dir`; the longest match decides. Call with the GIL.
void ClassifyDirectory(std::string_view dir, bool is_library);

}  // namespace tracerd::agent::python
