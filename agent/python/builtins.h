// Built-in functions for the Python package's hooks. A call through ctypes, with cold caches, would
// cost several microseconds. Each returns a new reference; call with the GIL.
#pragma once

namespace tracerd::agent::python {

// Takes an optimizer, ends a step, and stops module calls from being steps.
void* MakeOptimizerStepFunction();

// Given the tuple (callable, interned name): calls that, as an op of that name.
void* MakeOpFunction(void* callable_and_name);

// Given the tuple (container, callable): calls that if its first argument is in the container, and
// otherwise gives None.
void* MakeFilteredFunction(void* container_and_callable);

// For gc.callbacks.
void* MakeGcCallback();

}  // namespace tracerd::agent::python
