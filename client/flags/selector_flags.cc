#include "client/flags/selector_flags.h"

#include <algorithm>

#include "base/text.h"
#include "client/flags/lists.h"

namespace tracerd::flags {

void AddHosts(Command& command, fleet::HostFlags& flags) {
  for (Flag flag : {
           command
               .AddTexts("--host", "LIST", flags.lists,
                         "Such as gpu[01-04], gpu7:7461 or local; repeatable")
               .OneValueEach(),
           command
               .AddText("--service", "NAME", flags.service,
                        "Every address of this DNS name, such as a headless service")
               .Excludes("--host"),
           command.AddText("--tls-dir", "DIR", flags.tls_dir,
                           "Your certificate (default: ~/.config/tracerd/tls)"),
           command.AddText("--timeout", "TIME", flags.timeout,
                           "Give up on a host that is silent for this long (default: 15s)"),
       }) {
    flag.Group("Other hosts");
  }
}

void AddJob(Command& command, fleet::Target& target, const char* help) {
  command.AddText("--job", "ID", target.job, help);
  AddHosts(command, target.hosts);
}

void AddRanks(Command& command, std::string& ranks) {
  command.AddText("--rank,--ranks", "LIST", ranks, "Only these ranks, such as 0,4-7");
}

void AddSelector(Command& command, SelectorFlags& flags) {
  command.AddNumbers("--pid", "PID", flags.pids, "This process and its descendants; repeatable");
  command.AddText("--job", "ID", flags.job,
                  "The processes of this job, as `ps` shows it; on Slurm, on all its nodes");
  AddHosts(command, flags.hosts);
  AddRanks(command, flags.ranks);
  command.AddText("--user", "USER", flags.user,
                  "For an operator: this user's, who then owns the trace");
  command.AddText("--cgroup", "PATH", flags.cgroup, "Those in this cgroup or below it");
}

absl::StatusOr<v1::Selector> ToSelector(const SelectorFlags& flags) {
  if (std::ranges::any_of(flags.pids, [](int32_t pid) { return pid <= 0; }))
    return UsageError("a pid must be positive.");
  v1::Selector selector;
  selector.mutable_pids()->Add(flags.pids.begin(), flags.pids.end());
  selector.set_job(ToValidUtf8(flags.job));
  selector.set_user(ToValidUtf8(flags.user));
  if (!flags.cgroup.empty() && !flags.cgroup.starts_with('/'))
    return UsageError("--cgroup needs a path that begins with /, as in /proc/PID/cgroup.");
  selector.set_cgroup(ToValidUtf8(flags.cgroup));
  ASSIGN_OR_RETURN(const std::vector<int32_t> ranks, ParseRanks(flags.ranks));
  selector.mutable_ranks()->Add(ranks.begin(), ranks.end());
  return selector;
}

fleet::Target ToTarget(const SelectorFlags& flags) {
  return {.hosts = flags.hosts,
          .job = flags.job,
          .is_whole_job = flags.ranks.empty() && flags.pids.empty() && flags.cgroup.empty()};
}

}  // namespace tracerd::flags
