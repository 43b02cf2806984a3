#include "client/attach/remote_exec.h"

#include "probes/remote_memory.h"
#include "proto/python_offsets.h"

namespace tracerd::attach {
namespace {

constexpr std::string_view kCookie = "xdebugpy";
constexpr uint64_t kPathBytes = 512;
constexpr uint8_t kPleaseStop = 1U << 5;

}  // namespace

absl::StatusOr<RemoteExec> RemoteExec::Prepare(const Target& target, const std::string& script) {
  RemoteExec remote;
  remote.sampled_ = target.sampled;
  remote.script_ = script;
  const uint64_t runtime = target.sampled.python_runtime;
  const abi::PythonOffsets& known = *abi::FindPythonOffsets(target.sampled.python_minor);
  probes::RemoteMemory memory(target.sampled.memory->get());
  remote.offsets_ = memory.Read<Offsets>(runtime + known.runtime_debugger);
  // The table may differ in a version's betas.
  if (memory.ReadBytes(runtime, kCookie.size()) != kCookie ||
      remote.offsets_.script_path_size != kPathBytes) {
    return absl::FailedPreconditionError("its Python has an unknown table for debuggers");
  }
  const uint64_t interpreter = memory.Read(runtime + known.runtime_interpreter);
  if (memory.Read<int32_t>(interpreter + remote.offsets_.is_enabled) != 1)
    return absl::FailedPreconditionError("its Python has remote debugging turned off");
  return remote;
}

bool RemoteExec::Start(int memory, const SafePoint& point) const {
  // It may have given its state up since we looked. While it is stopped, it cannot.
  const auto is_its = [&](const probes::PythonThread& each) {
    return each.state == point.thread_state && each.tid == point.own_tid && !each.frames.empty();
  };
  std::optional<probes::PythonReader> python = probes::PythonReader::For(sampled_);
  if (!python || std::ranges::none_of(python->ReadThreads(), is_its)) return false;
  const auto write = [&](uint64_t offset, const void* bytes, size_t size) {
    return std::cmp_equal(
        pwrite(memory, bytes, size, static_cast<off_t>(point.thread_state + offset)), size);
  };
  const int32_t is_pending = 1;
  if (!write(offsets_.support + offsets_.script_path, script_.c_str(), script_.size() + 1) ||
      !write(offsets_.support + offsets_.pending_call, &is_pending, sizeof(is_pending))) {
    return false;
  }
  const uint8_t flags =
      probes::RemoteMemory(memory).Read<uint8_t>(point.thread_state + offsets_.eval_breaker) |
      kPleaseStop;
  return write(offsets_.eval_breaker, &flags, sizeof(flags));
}

}  // namespace tracerd::attach
