#include "daemon/agents/process_identity.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/agents/job_id.h"
#include "probes/proc_files.h"
#include "proto/environment.h"

namespace tracerd::agents {
namespace {

using probes::proc::ParentOf;

// Lines are "hierarchy:controllers:path", and the unified hierarchy's is the last.
std::vector<std::string> CgroupsOf(int32_t pid) {
  std::vector<std::string> paths;
  const std::string text = probes::proc::ReadFile(pid, "cgroup");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const size_t path = line.find(":/");
    if (path != absl::string_view::npos)
      paths.insert(paths.begin(), ToValidUtf8(std::string(line.substr(path + 1))));
  }
  return paths;
}

}  // namespace

ProcessIdentity Identify(const ucred& peer, const abi::Hello& hello) {
  ProcessIdentity identity;
  auto& [description, ancestors, run, uid, cgroups, own_pid, first_rank] = identity;
  own_pid = hello.pid;
  run = hello.run;
  uid = peer.uid;
  cgroups = CgroupsOf(peer.pid);
  // The pid that the agent claims is only a label, and never looked up in /proc.
  description.pid = peer.pid != 0 ? peer.pid : hello.pid;
  for (int64_t ancestor = ParentOf(peer.pid); ancestor > 0 && ancestors.size() < 64;
       ancestor = ParentOf(ancestor)) {
    ancestors.push_back(ancestor);
  }
  if (ancestors.empty() && hello.pid == description.pid && hello.parent_pid > 0)
    ancestors.push_back(hello.parent_pid);
  description.parent_pid = ancestors.empty() ? 0 : ancestors.front();
  description.pod = ToValidUtf8(abi::TextOf(hello.pod));
  if (hello.rank >= 0) description.rank = first_rank = hello.rank;
  if (hello.world_size >= 0) description.world_size = hello.world_size;
  description.job = JobIdOf(hello);
  description.command = ToValidUtf8(abi::TextOf(hello.command));
  return identity;
}

absl::StatusOr<ProcessIdentity> Identify(int32_t pid) {
  struct stat owner {};
  if (stat(fmt::format("/proc/{}", pid).c_str(), &owner) != 0)
    return absl::NotFoundError(fmt::format("there is no process {}; it may have exited.", pid));
  abi::Hello hello;
  hello.pid = pid;
  const std::map<std::string, std::string> environment = probes::proc::ReadEnvironment(pid);
  abi::DescribeEnvironment(
      [&](const char* name) {
        return environment.contains(name) ? environment.at(name).c_str() : nullptr;
      },
      hello);
  abi::SetText(hello.command, probes::proc::ReadCommand(pid));
  return Identify({pid, owner.st_uid, owner.st_gid}, hello);
}

}  // namespace tracerd::agents
