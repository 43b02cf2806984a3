// The native side of finding steps. These stay in place while nothing is captured, so they must
// cost next to nothing. Call them with the GIL.
#pragma once

namespace tracerd::agent::python {

// Ends a step at each outermost call of `function`, the one behind Module.__call__; null stops.
// It replaces that function's C entry point. Unlike a forward hook, that is invisible to pickle,
// TorchScript, torch.compile and torch's fast paths.
void WatchModuleCalls(void* function);
// The next `count` outermost calls are no steps.
void IgnoreModuleCalls(int count);

// A new built-in function that takes an optimizer, ends a step and stops watching modules. A call
// through ctypes, once a step and so with cold caches, would cost several microseconds.
void* MakeOptimizerStepFunction();

}  // namespace tracerd::agent::python
