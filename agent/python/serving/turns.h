// Records which task each thread works for. Everything here needs the GIL.
//
// asyncio schedules every step of a task through its loop's call_soon, and so does a future that
// wakes one. Standing in for that one method shows when a task became ready, who woke it and when
// it ran, with any loop and with no change to the task or its coroutine.
#pragma once

#include <cstdint>

namespace tracerd::agent::python {

// A new dict of built-in functions; _tasks.py says what each does. `variable` is the context
// variable that holds the key of the request that is being served.
void* MakeTurnFunctions(void* variable);

// Whether the calling thread's loop has just been through a long stretch of turns.
bool WasLoopBusy();

}  // namespace tracerd::agent::python
