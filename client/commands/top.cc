#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "client/attach/target.h"
#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/launch/private_daemon.h"
#include "client/output/daemon_json.h"
#include "client/output/terminal.h"
#include "proto/handshake.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::SelectorFlags selector;
  std::string interval;
  std::string count;
  bool json = false;
};

constexpr int64_t kNotableStallUs = 5'000'000;

std::string Doing(const v1::ProcessActivity& activity) {
  std::vector<std::string> parts;
  if (activity.stalled_us() >= kNotableStallUs)
    parts.push_back("still for " + FormatDuration(activity.stalled_us() * 1000));
  if (!activity.open_spans().empty())
    parts.push_back(fmt::to_string(fmt::join(activity.open_spans(), " > ")));
  if (const v1::StackFrame& frame = activity.frame(); activity.has_frame()) {
    parts.push_back(fmt::format("{} ({}:{})", frame.function(),
                                frame.file().substr(frame.file().rfind('/') + 1), frame.line()));
  }
  return parts.empty() ? activity.process().command() : fmt::to_string(fmt::join(parts, ": "));
}

v1::Activity JoinActivity(const std::vector<fleet::Answer<v1::Activity>>& updates) {
  v1::Activity all;
  for (const auto& [host, activity] : updates) {
    for (const v1::ProcessActivity& each : activity.processes()) {
      v1::ProcessActivity& copy = *all.add_processes();
      copy = each;
      fleet::NameHost(*copy.mutable_process(), *host);
    }
  }
  std::sort(all.mutable_processes()->begin(), all.mutable_processes()->end(),
            [](const auto& a, const auto& b) {
              return fleet::OrderOf(a.process()) < fleet::OrderOf(b.process());
            });
  return all;
}

void PrintActivity(const v1::Activity& activity, size_t max_rows, bool with_hosts) {
  if (activity.processes().empty())
    return output::PrintLine(
        stdout, "No attached process matches. A job attaches with TRACERD=1 in its environment.");
  const auto percent = [](bool is_known, double value) {
    return is_known ? fmt::format("{:.0f}%", value) : "-";
  };
  output::Table table({"HOST", ">PID", ">RANK", "JOB", ">STEPS", ">STEPS/S", ">STEP", ">DATA",
                       ">GPU", ">CPU", ">RSS", "NOW"});
  const size_t shown = std::min<size_t>(activity.processes_size(), max_rows);
  for (size_t i = 0; i < shown; ++i) {
    const v1::ProcessActivity& each = activity.processes(static_cast<int>(i));
    const v1::Process& process = each.process();
    table.AddRow(
        {process.host(), std::to_string(process.pid()),
         process.has_rank() ? std::to_string(process.rank()) : "-",
         process.job().empty() ? "-" : process.job(), FormatCount(process.steps()),
         each.has_steps_per_second()
             ? fmt::format("{:.{}f}", each.steps_per_second(), each.steps_per_second() < 10 ? 2 : 0)
             : "-",
         each.has_step_us() ? FormatDuration(static_cast<int64_t>(each.step_us() * 1000)) : "-",
         percent(each.has_data_wait_share(), 100 * each.data_wait_share()),
         percent(each.has_gpu_percent(), each.gpu_percent()),
         percent(each.has_cpu_percent(), each.cpu_percent()),
         each.resident_bytes() != 0 ? FormatBytes(each.resident_bytes()) : "-", Doing(each)});
  }
  if (!with_hosts) table.DropColumn(0);
  table.Print(stdout);
  if (const size_t rest = activity.processes_size() - shown; rest != 0) {
    output::PrintLine(stdout,
                      fmt::format("and {} more; pick some with --job, --ranks or --pid", rest),
                      output::Style::kDim);
  }
}

// Null unless the selector names only pids of this host, and no daemon has one of their agents.
absl::StatusOr<std::unique_ptr<launch::PrivateDaemon>> WatchIfAgentless(
    const Flags& flags, const v1::Selector& selector) {
  const flags::SelectorFlags& typed = flags.selector;
  if (typed.pids.empty() || !typed.job.empty() || !typed.hosts.lists.empty() ||
      !typed.hosts.service.empty()) {
    return nullptr;
  }
  if (const auto daemon = fleet::DaemonClient::FindToLookAt(); daemon.ok()) {
    const auto listed = daemon->ListProcesses(selector);
    if (!listed.ok() || !listed->processes().empty()) return nullptr;
  }
  RETURN_IF_ERROR(attach::FindTargets(typed.pids, false).status());
  ASSIGN_OR_RETURN(auto daemon, launch::PrivateDaemon::Start(
                                    "/dev/null", "", launch::WatchFlags(typed.pids, false)));
  setenv(abi::kRuntimeDirVariable, daemon->runtime_dir().c_str(), 1);
  return daemon;
}

absl::StatusOr<int> Top(const Flags& flags) {
  v1::WatchActivityRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  ASSIGN_OR_RETURN(const uint64_t period, ParseTime("--interval", flags.interval, 100'000));
  request.set_period_us(period);
  const bool is_live = isatty(STDOUT_FILENO) != 0 && !flags.json;
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ParseNumber("--count", flags.count));
  int64_t left = count.value_or(is_live ? 0 : 1);
  ASSIGN_OR_RETURN(const auto own_daemon, WatchIfAgentless(flags, request.selector()));
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags::ToTarget(flags.selector), "",
                                                           fleet::Fleet::Private::kYes));
  request.mutable_selector()->set_job(fleet.job());
  std::vector<fleet::DaemonClient::ActivityFeed> feeds;
  for (const fleet::Host& host : fleet.hosts()) feeds.push_back(host.daemon.WatchActivity(request));
  do {
    ASSIGN_OR_RETURN(const auto updates, fleet.AskAll([&](const fleet::Host& host) {
      return feeds[fleet.IndexOf(host)]();
    }));
    const v1::Activity activity = JoinActivity(updates);
    winsize size{};
    const bool has_height =
        is_live && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 3;
    if (is_live) std::fputs("\x1b[H\x1b[J", stdout);
    flags.json
        ? output::PrintJson(activity, fleet.missing())
        : PrintActivity(activity, has_height ? size.ws_row - 3 : SIZE_MAX, !fleet.is_local());
    if (is_live && left != 1) fleet.Conclude();
  } while (std::fflush(stdout) == 0 && --left != 0);
  return fleet.Conclude();
}

}  // namespace

void AddTopCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "top",
      .purpose = "Show how each process is getting on",
      .examples = "  tracectl top\n  tracectl top --json --count 0 --interval 10s >> log.jsonl"};
  auto [command, flags] = line.Add(kHelp, Top);
  flags::AddSelector(command, flags.selector);
  command.AddText("--interval", "TIME", flags.interval, "Between updates (default: 1s)");
  command.AddText("--count", "N", flags.count,
                  "Stop after this many; 0 for never (default: 1 unless on a terminal)");
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
