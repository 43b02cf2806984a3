// Has the interpreter report calls: through sys.monitoring from 3.12, and the profile hook before.
// Debuggers and coverage tools use neither our tool id nor that hook. Call with the GIL.
#pragma once

namespace tracerd::agent::python {

// These return why calls are missing, or null. Repeating either does no harm.
const char* InstallCallHooks();
const char* RemoveCallHooks();

}  // namespace tracerd::agent::python
