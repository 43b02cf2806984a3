#include "client/attach/target.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "probes/family.h"
#include "probes/proc_files.h"
#include "probes/process_reader.h"
#include "trace/model/code_roles.h"

namespace tracerd::attach {
namespace {

namespace proc = probes::proc;

std::vector<Mapping> ReadMappings(const Target& target) {
  std::vector<Mapping> mappings;
  std::ifstream file(target.ProcPath("maps"));
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    Mapping mapping;
    char dash = 0;
    std::string rights;
    std::string skipped;
    fields >> std::hex >> mapping.start >> dash >> mapping.end >> rights >> mapping.offset >>
        skipped >> skipped >> std::ws;
    std::getline(fields, mapping.file);
    mapping.is_code = rights == "r-xp";
    if (mapping.file.starts_with('/')) mappings.push_back(std::move(mapping));
  }
  return mappings;
}

absl::StatusOr<Target> Examine(int32_t pid) {
  Target target;
  target.pid = pid;
  ASSIGN_OR_RETURN(target.sampled, probes::OpenSampleTarget(pid, false));
  const std::string status = proc::ReadFile(pid, "status");
  const auto number = [&](const char* label, int32_t otherwise) {
    return static_cast<int32_t>(proc::NumberAfter(status, label).value_or(otherwise));
  };
  if (const int32_t leader = number("\nTgid:", pid); leader != pid) {
    return absl::InvalidArgumentError(
        fmt::format("{} is a thread of process {}. Attach to that.", pid, leader));
  }
  if (!target.sampled.HasItsMemory())
    return absl::NotFoundError(fmt::format("process {} has exited.", pid));
  target.own_pid = number("\nNSpid:", pid);
  target.uid = number("\nUid:", -1);
  target.gid = number("\nGid:", -1);
  target.command = proc::ReadCommand(pid);
  target.mappings = ReadMappings(target);
  const auto is_agents = [&](const auto& tids) {
    return proc::ReadFile(pid, fmt::format("task/{}/comm", tids.second)) == "tracerd\n";
  };
  target.has_agent = target.Maps("*/libtracerd.so*") != nullptr &&
                     std::ranges::any_of(proc::ListThreads(pid), is_agents);
  return target;
}

}  // namespace

const Mapping* Target::Maps(std::string_view patterns) const {
  const auto found = std::ranges::find_if(
      mappings, [&](const Mapping& each) { return model::Matches(each.file, patterns); });
  return found != mappings.end() ? &*found : nullptr;
}

std::string Target::ProcPath(std::string_view name) const {
  return fmt::format("/proc/{}/{}", pid, name);
}

bool Target::Shares(const std::string& entry) const {
  std::error_code ignored;
  return std::filesystem::equivalent(ProcPath(entry), "/proc/self/" + entry, ignored);
}

absl::StatusOr<std::vector<Target>> FindTargets(std::span<const int32_t> pids, bool takes_native) {
  std::map<int32_t, Target> targets;
  for (const int32_t root : pids) {
    ASSIGN_OR_RETURN(const Target named, Examine(root));
    bool leads_to_one = false;
    for (const int32_t pid : probes::Family({root}).List()) {
      absl::StatusOr<Target> target = pid == root ? named : Examine(pid);
      if (pid == getpid() || !target.ok()) continue;
      if (!target->has_python() && !target->has_agent && !takes_native) continue;
      leads_to_one = true;
      targets[pid] = *std::move(target);
    }
    if (leads_to_one) continue;
    return absl::FailedPreconditionError(fmt::format(
        "neither process {0} nor a child of it runs an interpreter that tracerd knows: CPython "
        "3.10 "
        "to 3.15, with the GIL and with its symbols. `tracectl attach {0} --record samples,native` "
        "samples any program.",
        root));
  }
  std::vector<Target> all;
  all.reserve(targets.size());
  for (auto& [pid, target] : targets) all.push_back(std::move(target));
  return all;
}

}  // namespace tracerd::attach
