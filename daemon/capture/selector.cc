#include "daemon/capture/selector.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "daemon/agents/job_id.h"
#include "daemon/capture/ownership.h"

namespace tracerd::capture {
namespace {

// From inside a cgroup namespace, a group outside it reads "/../../a/b": the kernel withholds the
// names of the ancestors that it shares with ours. `wanted` then has to agree with the rest.
bool IsInCgroup(std::string path, std::string wanted) {
  path += '/';
  if (!wanted.ends_with('/')) wanted += '/';
  if (path.starts_with(wanted)) return true;
  if (!path.starts_with("/../")) return false;
  while (path.starts_with("/../")) path.erase(0, 3);
  for (size_t at = 0; at + 1 < wanted.size(); at = wanted.find('/', at + 1)) {
    if (path.starts_with(std::string_view(wanted).substr(at))) return true;
  }
  return false;
}

}  // namespace

bool Matches(const v1::Selector& selector, uint64_t capture,
             const agents::ProcessIdentity& process) {
  const model::Process& who = process.description;
  const auto is_or_descends_from = [&](int32_t pid) {
    return who.pid == pid || process.DescendsFrom(pid);
  };
  const auto& pids = selector.pids();
  const auto& ranks = selector.ranks();
  const auto is_in_cgroup = [&](const std::string& path) {
    return IsInCgroup(path, selector.cgroup());
  };
  return (selector.user().empty() || selector.user() == std::to_string(process.uid)) &&
         (selector.cgroup().empty() || std::ranges::any_of(process.cgroups, is_in_cgroup)) &&
         (!selector.run() || process.run == capture) &&
         (selector.job().empty() ||
          std::ranges::count(agents::JobNamesOf(who), selector.job()) != 0) &&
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
