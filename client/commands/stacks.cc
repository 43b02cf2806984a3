#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/launch/subprocess.h"
#include "client/output/daemon_json.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::SelectorFlags selector;
  bool native = false;
  bool json = false;
};

std::string DescribeFrame(const v1::StackFrame& frame) {
  return frame.line() != 0 ? fmt::format("{} ({}:{})", frame.function(), frame.file(), frame.line())
                           : fmt::format("{} [{}]", frame.function(),
                                         frame.file().substr(frame.file().rfind('/') + 1));
}

// The daemon's program reads it, as our child and so with our permissions.
absl::StatusOr<v1::ProcessStacks> ReadStacksOurselves(int32_t pid, bool with_native) {
  ASSIGN_OR_RETURN(launch::Pipe pipe, launch::MakePipe());
  std::vector<std::string> command = {launch::InstallPrefix() / "bin/tracerd", "--dump-stacks",
                                      std::to_string(pid)};
  if (with_native) command.emplace_back("--native");
  ASSIGN_OR_RETURN(
      const pid_t child,
      launch::Spawn({.command = command, .environment = {}, .output = pipe.write.get()}));
  pipe.write = UniqueFd();
  v1::ProcessStacks stacks;
  const bool is_whole = stacks.ParseFromFileDescriptor(pipe.read.get());
  if (launch::WaitFor(child) == 0 && is_whole) return stacks;
  return absl::InternalError(
      fmt::format("tracerd failed while it read the stacks of process {}.", pid));
}

using AllStacks = std::vector<v1::ProcessStacks>;

absl::StatusOr<AllStacks> AskForStacks(fleet::Fleet& fleet, v1::GetStacksRequest request) {
  request.mutable_selector()->set_job(fleet.job());
  ASSIGN_OR_RETURN(auto answers, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.GetStacks(request);
  }));
  AllStacks all;
  for (auto& [host, of_host] : answers) {
    for (v1::ProcessStacks& stacks : of_host)
      fleet::NameHost(*all.emplace_back(std::move(stacks)).mutable_process(), *host);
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
    // A process without Python may be the shell that started the others.
    if (!stacks.threads().empty() || !has_descendants || selector.pids_size() > 1)
      all.push_back(std::move(stacks));
  }
  return all;
}

std::vector<output::StackGroup> GroupStacks(const std::vector<v1::ProcessStacks>& all) {
  std::vector<output::StackGroup> groups;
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
std::string DescribeHosts(const output::StackGroup& group) {
  constexpr size_t kMostNamed = 4;
  std::set<std::string> hosts;
  for (const output::ThreadOfProcess& each : group) hosts.insert(each.process->host());
  return hosts.size() > kMostNamed ? Plural(hosts.size(), "host")
                                   : fmt::to_string(fmt::join(hosts, ", "));
}

std::string DescribeThreads(const output::StackGroup& group, bool with_hosts) {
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

void PrintTasks(const v1::ProcessStacks& stacks) {
  for (const v1::TaskStack& task : stacks.tasks()) {
    output::PrintLine(stdout, "");
    output::PrintLine(
        stdout,
        fmt::format("pid {}, {}", stacks.process().pid(), Plural(task.count(), "asyncio task")),
        output::Style::kBold);
    for (const v1::StackFrame& frame : task.frames())
      output::PrintLine(stdout, "    " + DescribeFrame(frame));
  }
}

absl::StatusOr<int> Stacks(const Flags& flags) {
  v1::GetStacksRequest request;
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  request.set_native(flags.native);
  absl::StatusOr<fleet::Fleet> fleet =
      fleet::Fleet::Reach(flags::ToTarget(flags.selector), "", fleet::Fleet::Private::kYes);
  const bool is_local =
      fleet.ok() ? fleet->is_local()
                 : flags.selector.hosts.lists.empty() && flags.selector.hosts.service.empty();
  absl::StatusOr<AllStacks> answer = fleet.ok() ? AskForStacks(*fleet, request) : fleet.status();
  ASSIGN_OR_RETURN(AllStacks all,
                   is_local ? CompleteOurselves(std::move(answer), request) : std::move(answer));
  std::ranges::sort(
      all, {}, [](const v1::ProcessStacks& stacks) { return fleet::OrderOf(stacks.process()); });
  const std::vector<output::StackGroup> groups = GroupStacks(all);
  if (groups.empty() && all.size() == 1)
    return absl::FailedPreconditionError(all.front().trouble());
  if (flags.json)
    output::PrintJson(all, groups, fleet.ok() ? fleet->missing() : output::MissingHosts());
  for (const output::StackGroup& group :
       flags.json ? std::span<const output::StackGroup>() : groups) {
    if (&group != &groups.front()) output::PrintLine(stdout, "");
    output::PrintLine(stdout, DescribeThreads(group, !is_local), output::Style::kBold);
    for (const v1::StackFrame& frame : group.front().thread->frames())
      output::PrintLine(stdout, "    " + DescribeFrame(frame));
  }
  if (!flags.json) std::ranges::for_each(all, PrintTasks);
  int code = fleet.ok() ? fleet->Conclude() : 0;
  if (groups.empty()) code = 1;
  for (const v1::ProcessStacks& stacks : all) {
    if (stacks.trouble().empty()) continue;
    output::Warn(stacks.trouble());
    if (code == 0) code = fleet::kDoneInPart;
  }
  return code;
}

}  // namespace

void AddStacksCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "stacks",
      .purpose = "Show where each thread is now",
      .examples =
          "  tracectl stacks --job 8812\n"
          "  tracectl stacks --pid 4121 --native    # needs no agent or daemon"};
  auto [command, flags] = line.Add(kHelp, Stacks);
  flags::AddSelector(command, flags.selector);
  command.AddSwitch("--native", flags.native, "Add native frames and threads");
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
