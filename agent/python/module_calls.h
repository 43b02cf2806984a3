// Ends a step at each outermost nn.Module call, for jobs without an optimizer.
//
// It replaces the C entry point of the function behind Module.__call__. Unlike a forward hook,
// that is invisible to pickle, TorchScript, torch.compile and torch's fast paths, and it costs a
// few nanoseconds a call.
#pragma once

namespace tracerd::agent::python {

// Call with the GIL. `function` is a Python function; null stops watching.
void WatchModuleCalls(void* function);

}  // namespace tracerd::agent::python
