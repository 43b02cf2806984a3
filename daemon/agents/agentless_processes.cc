#include "daemon/agents/agentless_processes.h"

#include "probes/proc_files.h"
#include "probes/process_reader.h"
#include "trace/model/code_roles.h"

namespace tracerd::agents {
namespace {

abi::WorkerKind KindOfWorker(const probes::SampleTarget& target, const std::string& command) {
  if (model::IsHelperCommand(command)) return abi::WorkerKind::kHelper;
  for (const probes::ThreadSample& thread : probes::ProcessReader(target).Read(false).threads) {
    for (const probes::SampledFrame& frame : *thread.stack) {
      if (model::IsLoaderWorkersFile(frame.function->file)) return abi::WorkerKind::kDataLoader;
    }
  }
  return abi::WorkerKind::kNone;
}

}  // namespace

void AgentlessProcesses::Scan(const std::set<int32_t>& with_agents) {
  std::vector<int32_t> gone;
  for (const auto& [pid, process] : adopted_) {
    if (!process->sample_target().HasItsMemory()) gone.push_back(pid);
  }
  for (const int32_t pid : gone) Drop(pid);

  const auto before = std::exchange(programs_, {});
  for (const int32_t pid : family_.List()) {
    if (adopted_.contains(pid) || with_agents.contains(pid) || pid == getpid() || pid == getppid())
      continue;
    auto& [program, was_tried] = programs_[pid];
    program = probes::proc::ReadCommand(pid);
    // A new process gets the time between two scans to exec, to load its libraries or to say hello.
    const auto known = before.find(pid);
    const bool is_settled = known != before.end() && known->second.first == program;
    was_tried = is_settled || is_first_scan_;
    if (was_tried && !(is_settled && known->second.second)) Adopt(pid);
  }
  is_first_scan_ = false;
}

void AgentlessProcesses::Adopt(int32_t pid) {
  absl::StatusOr<probes::SampleTarget> target = probes::OpenSampleTarget(pid, needs_python_);
  absl::StatusOr<ProcessIdentity> identity = Identify(pid);
  if (!target.ok() || !identity.ok() || !target->HasItsMemory()) return;
  const abi::WorkerKind kind = KindOfWorker(*target, identity->description.command);
  programs_.erase(pid);
  adopted_[pid] = std::make_unique<TracedProcess>(*std::move(identity), *std::move(target), kind);
  on_found_(*adopted_[pid]);
}

void AgentlessProcesses::Drop(int32_t pid) {
  if (const auto entry = adopted_.extract(pid)) on_gone_(*entry.mapped());
}

}  // namespace tracerd::agents
