// Writes the calls of Python functions, built-ins and modules. Call with the GIL.
//
// A thread that has missed events, because a capture has just begun or its ring was full, first
// writes the frames that it is running.
#pragma once

namespace tracerd::agent::python {

// The code of Module.__call__, which is shown as the call of its `self`.
void SetModuleCallCode(void* code);

// For the innermost frame: it starts or resumes, or it returns, yields or unwinds.
void OnFunctionEnter();
void OnFunctionLeave();

// `callable` may be anything; only built-ins count. `first` is its first argument, if known.
void OnCallEnter(void* callable, void* first);
void OnCallLeave(void* callable);

// Around a call of Module.__call__, while functions are not traced.
void OnModuleEnter(void* module);
void OnModuleLeave();

// Call once functions are traced. Writes every other thread's frames, in case it never moves.
void OnTracingStarted();

}  // namespace tracerd::agent::python
