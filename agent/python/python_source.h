// Switches `python` and `modules` on and off. That needs the GIL, which the control thread must
// never wait for, so a short-lived thread does.
#pragma once

namespace tracerd::agent::python {

// Call with the GIL. False if this version of Python is unknown.
bool StartPythonSources(int python_minor);

// Call with the GIL, before the interpreter finalizes.
void StopPythonSources();

}  // namespace tracerd::agent::python
