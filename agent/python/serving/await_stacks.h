// Where asyncio's tasks wait. Everything here needs the GIL.
#pragma once

#include <cstdint>

namespace tracerd::agent::python {

struct TaskState {
  uint32_t stack = 0;  // where it waits, or where the exception that ended it was raised
  uint32_t error = 0;  // that exception's type, as a name
  bool has_ended = false;
};

// It only reads. In particular, a task's exception is not marked as retrieved.
TaskState LookAtTask(void* task);

// `function` takes nothing, and gives a list of all tasks.
void ListTasksWith(void* function);
// Puts their stacks where the daemon looks for them.
void PublishTasks();

}  // namespace tracerd::agent::python
