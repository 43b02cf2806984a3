// Sees calls of Module.__call__, for steps and for `modules`, by replacing that function's C entry
// point. Unlike a forward hook, that is invisible to pickle, TorchScript, torch.compile and torch's
// fast paths. It is in place only while one of the two needs it.
#pragma once

namespace tracerd::agent::python {

// Call first, with the GIL. The function must stay alive.
void SetModuleCallFunction(void* function);

// From any thread.
void RecordModuleCalls(bool on);

// With the GIL. Ends a step at each outermost call of a model.
void CountModuleSteps(bool on);
// The next `count` outermost calls are no steps.
void IgnoreModuleSteps(int count);

}  // namespace tracerd::agent::python
