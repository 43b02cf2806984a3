// `ps`, `list` and `status`: what daemons have.
#include "client/tracectl/commands.h"
#include "client/tracectl/fleet.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"

namespace tracerd {

absl::StatusOr<int> Ps(const Options& options) {
  ASSIGN_OR_RETURN(v1::Selector selector, ToSelector(options.capture));
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options));
  fleet.WaitForAgents();
  selector.set_job(fleet.job());
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const Host& host) {
    return host.daemon.ListProcesses(selector);
  }));
  v1::ListProcessesResponse all;
  for (const auto& [host, list] : lists) {
    for (const v1::Process& process : list.processes())
      NameHost(*all.add_processes() = process, *host);
  }
  options.json ? PrintJson(all, fleet.missing()) : PrintProcesses(all, !fleet.is_local());
  return fleet.Conclude();
}

absl::StatusOr<int> List(const Options& options) {
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options));
  ASSIGN_OR_RETURN(const auto lists, fleet.AskAll([&](const Host& host) {
    return CapturesOfJob(host.daemon, fleet.job());
  }));
  std::vector<v1::Capture> all;
  for (const auto& [host, list] : lists) {
    for (const v1::Capture& capture : list) NameHost(all.emplace_back(capture), *host);
  }
  options.json ? PrintJson(all, fleet.missing()) : PrintCaptures(all, !fleet.is_local());
  return fleet.Conclude();
}

absl::StatusOr<int> ShowStatus(const Options& options) {
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options));
  ASSIGN_OR_RETURN(auto answers, fleet.AskAll([](const Host& host) {
    return absl::StatusOr<v1::GetStatusResponse>(host.status);
  }));
  std::vector<DaemonStatus> all;
  for (auto& [host, status] : answers) {
    NameHost(status, *host);
    all.push_back({status, host->daemon.runtime_dir()});
  }
  if (options.json) PrintJson(all, fleet.missing());
  for (const DaemonStatus& daemon : options.json ? std::span<const DaemonStatus>() : all) {
    if (&daemon != &all.front()) PrintLine(stdout, "");
    PrintStatus(daemon.status, daemon.runtime_dir);
  }
  return fleet.Conclude();
}

}  // namespace tracerd
