#include "daemon/capture/selector.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "daemon/capture/ownership.h"

namespace tracerd::capture {

bool Matches(const v1::Selector& selector, uint64_t capture,
             const agents::ProcessIdentity& process) {
  const model::Process& who = process.description;
  const auto is_or_descends_from = [&](int32_t pid) {
    return who.pid == pid || process.DescendsFrom(pid);
  };
  const auto& pids = selector.pids();
  const auto& ranks = selector.ranks();
  const auto is_in_cgroup = [&](const std::string& path) {
    const std::string& above = selector.cgroup();
    return (path + '/').starts_with(above.ends_with('/') ? above : above + '/');
  };
  return (selector.user().empty() || selector.user() == std::to_string(process.uid)) &&
         (selector.cgroup().empty() || std::ranges::any_of(process.cgroups, is_in_cgroup)) &&
         (!selector.run() || process.run == capture) &&
         (selector.job().empty() || who.job == selector.job()) &&
         (pids.empty() || std::any_of(pids.begin(), pids.end(), is_or_descends_from)) &&
         (ranks.empty() || std::find(ranks.begin(), ranks.end(), who.rank) != ranks.end());
}

std::string DescribeSelector(const v1::Selector& selector) {
  const std::string text = selector.ShortDebugString();  // it escapes what is not plain ASCII
  return text.empty() ? "all processes" : "{" + text.substr(0, 200) + "}";
}

absl::Status ExplainNoMatch(const v1::Selector& selector,
                            std::span<const agents::TracedProcess* const> attached) {
  const bool has_processes =
      std::ranges::any_of(attached, [&](const agents::TracedProcess* process) {
        return selector.user().empty() ||
               selector.user() == std::to_string(process->identity().uid);
      });
  constexpr const char* kHowToAttach =
      "Start it with `tracectl run`, or with TRACERD=1 in its environment, or `import tracerd`.";
  if (selector.pids_size() == 1 && selector.job().empty() && selector.ranks().empty() &&
      selector.cgroup().empty()) {
    const int32_t pid = selector.pids(0);
    if (kill(pid, 0) != 0 && errno == ESRCH) {
      return absl::NotFoundError(fmt::format(
          "there is no process {}; it may have exited. `tracectl ps` lists those attached.", pid));
    }
    return absl::NotFoundError(fmt::format(
        "process {0} has no agent attached to this daemon{1}. `tracectl attach {0}` traces it as "
        "it "
        "is, and a job that starts with TRACERD=1 in its environment always has an agent.",
        pid, OwnerOf(selector) ? ", or is another user's" : ""));
  }
  if (!has_processes) {
    return absl::NotFoundError(fmt::format("no job is attached to this daemon. {}", kHowToAttach));
  }
  return absl::NotFoundError(
      "no attached process matches. `tracectl ps` shows their pids, jobs and ranks.");
}

}  // namespace tracerd::capture
