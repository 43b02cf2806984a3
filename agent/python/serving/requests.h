// Records requests, and the batches that serve them.
#pragma once

namespace tracerd::agent::python {

// A new dict of built-in functions; _requests.py says what each does. Call with the GIL.
void* MakeRequestFunctions();

}  // namespace tracerd::agent::python
