#include "daemon/api/stack_dump.h"

#include <fmt/format.h>

#include "base/text.h"
#include "probes/proc_files.h"
#include "probes/process_reader.h"
#include "trace/model/code_roles.h"

namespace tracerd::api {

void DumpStacks(const probes::SampleTarget& target, bool with_native, v1::ProcessStacks& out) {
  constexpr int kTries = 10;
  constexpr size_t kMaxBytes = size_t{1} << 20;
  probes::ProcessReader reader(target);
  std::map<uint32_t, probes::ThreadSample> threads;
  std::vector<uint32_t> torn;
  for (int tries = 0; tries == 0 || (tries < kTries && !torn.empty()); ++tries) {
    probes::Sampling sampling = reader.Read(with_native);
    for (probes::ThreadSample& thread : sampling.threads)
      threads.try_emplace(thread.tid, std::move(thread));
    torn = std::move(sampling.torn);
    std::erase_if(torn, [&](uint32_t tid) { return threads.contains(tid); });
  }
  out.set_trouble(reader.native_trouble());
  if (!torn.empty()) {
    out.set_trouble(fmt::format("the stacks of threads {} changed too fast to be read. Try again.",
                                fmt::join(torn, ", ")));
  } else if (threads.empty() && out.trouble().empty()) {
    out.set_trouble(fmt::format(
        "process {} runs no Python code that can be read. --native shows its native stacks.",
        target.pid));
  }
  size_t bytes = 0;
  for (const auto& [tid, thread] : threads) {
    if (bytes > kMaxBytes)
      return out.set_trouble("some threads are left out, as their stacks pass 1 MiB.");
    v1::ThreadStack& stack = *out.add_threads();
    stack.set_tid(tid);
    stack.set_name(thread.name);
    stack.set_is_running(thread.is_running);
    stack.set_holds_gil(thread.holds_gil);
    for (auto frame = thread.stack->rbegin(); frame != thread.stack->rend(); ++frame) {
      v1::StackFrame& copy = *stack.add_frames();
      copy.set_function(frame->function->name);
      copy.set_file(frame->function->file);
      copy.set_line(frame->line);
    }
    bytes += stack.ByteSizeLong();
  }
}

bool RunsEventLoop(const v1::ProcessStacks& stacks) {
  return std::ranges::any_of(stacks.threads(), [](const v1::ThreadStack& thread) {
    return std::ranges::any_of(thread.frames(), [](const v1::StackFrame& frame) {
      return model::IsEventLoopFile(frame.file());
    });
  });
}

v1::ProcessStacks DumpStacksOfPid(int32_t pid, bool with_native) {
  v1::ProcessStacks stacks;
  stacks.mutable_process()->set_pid(pid);
  stacks.mutable_process()->set_command(ToValidUtf8(probes::proc::ReadCommand(pid)));
  const absl::StatusOr<probes::SampleTarget> target = probes::OpenSampleTarget(pid, !with_native);
  target.ok() ? DumpStacks(*target, with_native, stacks)
              : stacks.set_trouble(MessageOf(target.status()));
  return stacks;
}

}  // namespace tracerd::api
