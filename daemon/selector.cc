#include "daemon/selector.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

namespace tracerd {

bool Matches(const v1::Selector& selector, uint64_t capture, const ProcessIdentity& process) {
  const Process& who = process.description;
  const auto is_or_descends_from = [&](int32_t pid) {
    return who.pid == pid || process.DescendsFrom(pid);
  };
  const auto& pids = selector.pids();
  const auto& ranks = selector.ranks();
  return (!selector.run() || process.run == capture) &&
         (selector.job().empty() || who.job == selector.job()) &&
         (pids.empty() || std::any_of(pids.begin(), pids.end(), is_or_descends_from)) &&
         (ranks.empty() || std::find(ranks.begin(), ranks.end(), who.rank) != ranks.end());
}

absl::Status ExplainNoMatch(const v1::Selector& selector, bool has_processes) {
  constexpr const char* kHowToAttach =
      "Start it with `tracectl run`, or with TRACERD=1 in its environment, or `import tracerd`.";
  if (selector.pids_size() == 1 && selector.job().empty() && selector.ranks().empty()) {
    const int32_t pid = selector.pids(0);
    if (kill(pid, 0) != 0 && errno == ESRCH) {
      return absl::NotFoundError(fmt::format(
          "there is no process {}; it may have exited. `tracectl ps` lists those attached.", pid));
    }
    return absl::NotFoundError(
        fmt::format("process {} has no agent attached to this daemon. {}", pid, kHowToAttach));
  }
  if (!has_processes) {
    return absl::NotFoundError(fmt::format("no job is attached to this daemon. {}", kHowToAttach));
  }
  return absl::NotFoundError(
      "no attached process matches. `tracectl ps` shows their pids, jobs and ranks.");
}

}  // namespace tracerd
