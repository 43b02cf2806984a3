// `stacks` and `top`: what jobs are doing now.
#include <fmt/format.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <set>

#include "client/tracectl/commands.h"
#include "client/tracectl/fleet.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/subprocess.h"
#include "client/tracectl/terminal.h"
#include "trace/base/text.h"

namespace tracerd {
namespace {

constexpr int64_t kNotableStallUs = 5'000'000;

std::string Place(const v1::StackFrame& frame) {
  return frame.line() != 0 ? fmt::format("{} ({}:{})", frame.function(), frame.file(), frame.line())
                           : fmt::format("{} [{}]", frame.function(),
                                         frame.file().substr(frame.file().rfind('/') + 1));
}

// Ranks first, each before its workers.
auto OrderOf(const v1::Process& process) {
  return std::tuple(process.job(), !process.has_rank(), process.rank(), process.host(),
                    process.pid());
}

// The daemon's program reads it, as our child and so with our permissions.
absl::StatusOr<v1::ProcessStacks> ReadStacksOurselves(int32_t pid, bool with_native) {
  ASSIGN_OR_RETURN(Pipe pipe, MakePipe());
  std::vector<std::string> command = {InstallPrefix() / "bin/tracerd", "--dump-stacks",
                                      std::to_string(pid)};
  if (with_native) command.emplace_back("--native");
  ASSIGN_OR_RETURN(const pid_t child,
                   Spawn({.command = command, .environment = {}, .output = pipe.write.get()}));
  pipe.write = UniqueFd();
  v1::ProcessStacks stacks;
  const bool is_whole = stacks.ParseFromFileDescriptor(pipe.read.get());
  if (WaitFor(child) == 0 && is_whole) return stacks;
  return absl::InternalError(
      fmt::format("tracerd failed while it read the stacks of process {}.", pid));
}

using AllStacks = std::vector<v1::ProcessStacks>;

absl::StatusOr<AllStacks> AskForStacks(Fleet& fleet, v1::GetStacksRequest request) {
  request.mutable_selector()->set_job(fleet.job());
  ASSIGN_OR_RETURN(auto answers,
                   fleet.AskAll([&](const Host& host) { return host.daemon.GetStacks(request); }));
  AllStacks all;
  for (auto& [host, of_host] : answers) {
    for (v1::ProcessStacks& stacks : of_host)
      NameHost(*all.emplace_back(std::move(stacks)).mutable_process(), *host);
  }
  return all;
}

// On this host, we can read what the daemon does not know of or may not read.
absl::StatusOr<AllStacks> CompleteOurselves(absl::StatusOr<AllStacks> answer,
                                            const v1::GetStacksRequest& request) {
  const v1::Selector& selector = request.selector();
  const bool is_by_pid = !selector.pids().empty() && selector.job().empty() &&
                         selector.ranks().empty() && selector.user().empty() &&
                         selector.cgroup().empty();
  if (!answer.ok() && !is_by_pid) return answer.status();
  std::vector<v1::ProcessStacks> all = std::move(answer).value_or(std::vector<v1::ProcessStacks>());
  for (v1::ProcessStacks& stacks : all) {
    if (stacks.trouble().empty()) continue;
    // We may be allowed what the daemon is not.
    absl::StatusOr<v1::ProcessStacks> ours =
        ReadStacksOurselves(stacks.process().pid(), request.native());
    if (!ours.ok() || !ours->trouble().empty()) continue;
    *ours->mutable_process() = stacks.process();
    stacks = *std::move(ours);
  }
  const bool has_descendants = !all.empty();
  for (const int32_t pid : selector.pids()) {
    if (!is_by_pid ||
        std::ranges::any_of(all, [&](const auto& stacks) { return stacks.process().pid() == pid; }))
      continue;
    ASSIGN_OR_RETURN(v1::ProcessStacks stacks, ReadStacksOurselves(pid, request.native()));
    // It may be the shell that started them.
    if (!stacks.threads().empty() || !has_descendants || selector.pids_size() > 1)
      all.push_back(std::move(stacks));
  }
  return all;
}

std::vector<StackGroup> GroupStacks(const std::vector<v1::ProcessStacks>& all) {
  std::vector<StackGroup> groups;
  std::map<std::string, size_t> by_frames;
  for (const v1::ProcessStacks& stacks : all) {
    for (const v1::ThreadStack& thread : stacks.threads()) {
      std::string key;
      for (const v1::StackFrame& frame : thread.frames()) key += frame.SerializeAsString();
      const auto [known, is_new] = by_frames.try_emplace(key, groups.size());
      if (is_new) groups.emplace_back();
      groups[known->second].push_back({&stacks.process(), &thread});
    }
  }
  return groups;
}

// Across hosts a pid says little.
std::string DescribeHosts(const StackGroup& group) {
  constexpr size_t kMostNamed = 4;
  std::set<std::string> hosts;
  for (const ThreadOfProcess& each : group) hosts.insert(each.process->host());
  return hosts.size() > kMostNamed ? Plural(hosts.size(), "host")
                                   : fmt::to_string(fmt::join(hosts, ", "));
}

std::string DescribeThreads(const StackGroup& group, bool with_hosts) {
  const auto& [first_process, first_thread] = group.front();
  std::vector<int64_t> ranks;
  std::vector<int64_t> pids;
  std::map<std::string, size_t> states;
  for (const auto& [process, thread] : group) {
    if (process->has_rank()) ranks.push_back(process->rank());
    pids.push_back(process->pid());
    ++states[std::string(thread->is_running() ? "running" : "blocked") +
             (thread->holds_gil() ? " with the GIL" : "")];
  }
  std::string text = ranks.empty() ? FormatRanges("pid", pids)
                                   : fmt::format("{} ({})", FormatRanges("rank", ranks),
                                                 FormatRanges("pid", pids));
  if (with_hosts) text += " on " + DescribeHosts(group);
  if (group.size() == 1)
    return fmt::format("{}, thread {} \"{}\": {}", text, first_thread->tid(), first_thread->name(),
                       states.begin()->first);
  text += ", " + Plural(group.size(), "thread") + ":";
  for (const auto& [state, count] : states) text += fmt::format(" {} {},", count, state);
  text.pop_back();
  return text;
}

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

v1::Activity JoinActivity(const std::vector<Answer<v1::Activity>>& updates) {
  v1::Activity all;
  for (const auto& [host, activity] : updates) {
    for (const v1::ProcessActivity& each : activity.processes())
      NameHost(*(*all.add_processes() = each).mutable_process(), *host);
  }
  std::sort(
      all.mutable_processes()->begin(), all.mutable_processes()->end(),
      [](const auto& a, const auto& b) { return OrderOf(a.process()) < OrderOf(b.process()); });
  return all;
}

void PrintActivity(const v1::Activity& activity, size_t max_rows, bool with_hosts) {
  if (activity.processes().empty())
    return PrintLine(
        stdout, "No attached process matches. A job attaches with TRACERD=1 in its environment.");
  const auto percent = [](bool is_known, double value) {
    return is_known ? fmt::format("{:.0f}%", value) : "-";
  };
  Table table({"HOST", ">PID", ">RANK", "JOB", ">STEPS", ">STEPS/S", ">STEP", ">DATA", ">GPU",
               ">CPU", ">RSS", "NOW"});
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
    PrintLine(stdout, fmt::format("and {} more; pick some with --job, --ranks or --pid", rest),
              Style::kDim);
  }
}

}  // namespace

absl::StatusOr<int> Stacks(const Options& options) {
  v1::GetStacksRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(options.capture));
  request.set_native(options.live.native);
  absl::StatusOr<Fleet> fleet = Fleet::Reach(options, "", Fleet::Private::kYes);
  const bool is_local =
      fleet.ok() ? fleet->is_local() : options.hosts.lists.empty() && options.hosts.service.empty();
  absl::StatusOr<AllStacks> answer = fleet.ok() ? AskForStacks(*fleet, request) : fleet.status();
  ASSIGN_OR_RETURN(AllStacks all,
                   is_local ? CompleteOurselves(std::move(answer), request) : std::move(answer));
  std::ranges::sort(all, {},
                    [](const v1::ProcessStacks& stacks) { return OrderOf(stacks.process()); });
  const std::vector<StackGroup> groups = GroupStacks(all);
  if (groups.empty() && all.size() == 1)
    return absl::FailedPreconditionError(all.front().trouble());
  if (options.json) PrintJson(all, groups, fleet.ok() ? fleet->missing() : MissingHosts());
  for (const StackGroup& group : options.json ? std::span<const StackGroup>() : groups) {
    if (&group != &groups.front()) PrintLine(stdout, "");
    PrintLine(stdout, DescribeThreads(group, !is_local), Style::kBold);
    for (const v1::StackFrame& frame : group.front().thread->frames())
      PrintLine(stdout, "    " + Place(frame));
  }
  int code = fleet.ok() ? fleet->Conclude() : 0;
  if (groups.empty()) code = 1;
  for (const v1::ProcessStacks& stacks : all) {
    if (stacks.trouble().empty()) continue;
    Warn(stacks.trouble());
    if (code == 0) code = kDoneInPart;
  }
  return code;
}

absl::StatusOr<int> Top(const Options& options) {
  v1::WatchActivityRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(options.capture));
  ASSIGN_OR_RETURN(const uint64_t period, ParseTime("--interval", options.live.interval, 100'000));
  request.set_period_us(period);
  const bool is_live = isatty(STDOUT_FILENO) != 0 && !options.json;
  ASSIGN_OR_RETURN(const std::optional<int64_t> count, ParseNumber("--count", options.live.count));
  int64_t left = count.value_or(is_live ? 0 : 1);
  ASSIGN_OR_RETURN(Fleet fleet, Fleet::Reach(options, "", Fleet::Private::kYes));
  request.mutable_selector()->set_job(fleet.job());
  std::vector<DaemonClient::ActivityFeed> feeds;
  for (const Host& host : fleet.hosts()) feeds.push_back(host.daemon.WatchActivity(request));
  do {
    ASSIGN_OR_RETURN(const auto updates,
                     fleet.AskAll([&](const Host& host) { return feeds[fleet.IndexOf(host)](); }));
    const v1::Activity activity = JoinActivity(updates);
    winsize size{};
    const bool has_height =
        is_live && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 3;
    if (is_live) std::fputs("\x1b[H\x1b[J", stdout);
    options.json
        ? PrintJson(activity, fleet.missing())
        : PrintActivity(activity, has_height ? size.ws_row - 3 : SIZE_MAX, !fleet.is_local());
    if (is_live && left != 1) fleet.Conclude();
  } while (std::fflush(stdout) == 0 && --left != 0);
  return fleet.Conclude();
}

}  // namespace tracerd
