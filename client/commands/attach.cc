#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "base/text.h"
#include "client/attach/loader.h"
#include "client/commands/closing.h"
#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/download.h"
#include "client/launch/signal_relay.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"
#include "probes/proc_files.h"
#include "probes/stopped_thread.h"
#include "trace/model/code_roles.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::CaptureFlags capture;
  flags::SelectorFlags selector;
  std::string patience = "5s";
  std::string output = "trace.trd";
};

using namespace std::chrono_literals;
using attach::Target;
using Reasons = std::map<int32_t, std::string>;  // by pid

// An agent looks for a daemon once a second.
constexpr auto kPatienceWithAgents = 3s;
// Without an agent there are no steps to count.
constexpr std::chrono::microseconds kInPlaceOfSteps = 3s;
constexpr size_t kMostNamed = 8;
constexpr const char* kLateStart =
    "the agent was loaded into a running job, so steps are numbered from then, and what was made "
    "before is unknown: kernels of older CUDA graphs have no ops or lines, and older compiled code "
    "has no source lines";

bool Records(const v1::StartCaptureRequest& request, std::string_view source) {
  return std::ranges::count(request.sources(), source) != 0;
}

// `spans` comes with every source.
bool NeedsAgent(const Flags& flags, const v1::StartCaptureRequest& request) {
  return flags.capture.record.find("spans") != std::string::npos ||
         std::ranges::any_of(request.sources(), [](const std::string& source) {
           return source != "samples" && source != "native" && source != "spans";
         });
}

bool CountsSteps(const v1::StartCaptureRequest& request) {
  return request.steps() != 0 || request.skip_steps() != 0 || !request.step_on().empty();
}

// The signal is blocked, and so waits even under nohup.
bool HasLostTerminal() {
  sigset_t pending{};
  struct sigaction action {};
  return sigpending(&pending) == 0 && sigismember(&pending, SIGHUP) == 1 &&
         sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler != SIG_IGN;
}

absl::Status CheckForDebuggers(std::span<const int32_t> pids) {
  for (const int32_t pid : pids) {
    const std::string status = probes::proc::ReadFile(pid, "status");
    if (probes::proc::NumberAfter(status, "\nTracerPid:").value_or(0) != 0) {
      return absl::FailedPreconditionError(MessageOf(probes::ExplainDenial(pid)) +
                                           " `--record samples` works beside a debugger.");
    }
  }
  return absl::OkStatus();
}

std::set<int32_t> WithAgents(const fleet::DaemonClient& daemon, const v1::Selector& selector) {
  std::set<int32_t> pids;
  const auto listed = daemon.ListProcesses(selector).value_or(v1::ListProcessesResponse());
  for (const v1::Process& process : listed.processes()) {
    if (!process.lacks_agent()) pids.insert(process.pid());
  }
  return pids;
}

class Attachment {
 public:
  Attachment(const Flags& flags, v1::StartCaptureRequest request, std::vector<Target> targets)
      : needs_agent_(NeedsAgent(flags, request)),
        request_(std::move(request)),
        targets_(std::move(targets)) {
    *family_.mutable_pids() = request_.selector().pids();
    std::erase_if(targets_, [&](const Target& each) {
      return !needs_agent_ || model::IsHelperCommand(each.command) ||
             !(each.has_python() || each.has_agent);
    });
  }

  absl::StatusOr<int> Run(OutputFile output, std::chrono::microseconds patience) {
    absl::StatusOr<std::unique_ptr<attach::Staging>> staging = nullptr;
    if (!targets_.empty()) staging = attach::Staging::In(targets_.front());
    attach::Staging* place = staging.ok() ? staging->get() : nullptr;
    ASSIGN_OR_RETURN(fleet::CaptureSession session, OpenSession(std::move(output), place));
    Reasons reasons;
    if (place != nullptr) reasons = BringAgents(session, *place, patience);
    for (const Target& target : staging.ok() ? std::span<const Target>() : targets_)
      reasons[target.pid] = MessageOf(staging.status());
    std::erase_if(targets_, [&](const Target& each) {
      if (each.sampled.HasItsMemory()) return false;
      reasons.erase(each.pid);
      return true;
    });
    if (IsCancelled()) return absl::CancelledError("interrupted before anything was recorded.");
    ReportUnloaded(reasons, session.private_daemon() != nullptr);
    FitWindow(reasons);
    ASSIGN_OR_RETURN(const v1::Capture capture, session.Start(request_));
    output::Inform(fmt::format(
        "recording {}; Ctrl-C stops and saves",
        request_.delay_us() == 0 ? Plural(capture.processes(), "process") : "after the delay"));
    std::set<std::string> warned;
    Follow(session, !reasons.empty() && CountsSteps(request_), patience, warned);
    RETURN_IF_ERROR(WaitUntilSaved(
        std::async(std::launch::async, [&] { return Save(session, warned); }), session));
    return 0;
  }

 private:
  bool IsCancelled() {
    return is_cancelled_ |= launch::SignalRelay::TakeRequestToEnd() != 0 || HasLostTerminal();
  }

  // In a hung job, only its launcher and its workers may have got the agent.
  void Follow(const fleet::CaptureSession& session, bool may_never_step,
              std::chrono::microseconds patience, std::set<std::string>& warned) {
    const auto end = std::chrono::steady_clock::now() + std::max(patience, kInPlaceOfSteps) +
                     std::chrono::microseconds(request_.delay_us());
    while (!IsCancelled() && FollowCapture(session, warned)) {
      if (may_never_step && std::chrono::steady_clock::now() > end) {
        const auto listed = session.daemon().ListProcesses(family_);
        if (!listed.ok() || std::ranges::none_of(listed->processes(), &v1::Process::steps)) return;
        may_never_step = false;
      }
      std::this_thread::sleep_for(50ms);
    }
  }

  // Agents that the host's daemon has stay with it. Only a daemon of our own samples the others.
  absl::StatusOr<fleet::CaptureSession> OpenSession(OutputFile output,
                                                    const attach::Staging* staging) {
    if (needs_agent_) {
      absl::StatusOr<fleet::DaemonClient> hosts = fleet::DaemonClient::Find();
      if (hosts.ok() && !WithAgents(*hosts, family_).empty())
        return fleet::CaptureSession::Open(std::move(hosts), std::move(output));
    }
    std::vector<std::string> flags = launch::WatchFlags(
        {family_.pids().begin(), family_.pids().end()}, Records(request_, "native"));
    if (std::ranges::any_of(targets_, [](const Target& each) { return each.uid != geteuid(); }))
      flags.emplace_back("--shared=true");
    return fleet::CaptureSession::OpenPrivate(flags, std::move(output),
                                              staging != nullptr ? staging->runtime_dir() : "");
  }

  Reasons BringAgents(const fleet::CaptureSession& session, attach::Staging& staging,
                      std::chrono::microseconds patience) {
    Reasons reasons;
    std::vector<const Target*> without;
    const std::string hosts_dir =
        session.private_daemon() == nullptr ? session.daemon().runtime_dir() : "";
    for (const Target& target : targets_) {
      if (const absl::Status status = staging.Invite(target, hosts_dir); !status.ok()) {
        reasons[target.pid] = MessageOf(status);
      } else if (!target.has_agent) {
        without.push_back(&target);
      }
    }
    Reasons failures =
        attach::LoadAgents(without, staging, patience, [&] { return IsCancelled(); });
    if (failures.size() < without.size()) warnings_.emplace_back(kLateStart);
    reasons.merge(failures);
    for (const auto end = std::chrono::steady_clock::now() + kPatienceWithAgents;;) {
      const std::set<int32_t> connected = WithAgents(session.daemon(), family_);
      std::erase_if(reasons, [&](const auto& each) { return connected.contains(each.first); });
      Reasons late;
      for (const Target& each : targets_) {
        if (connected.contains(each.pid) || reasons.contains(each.pid) ||
            !each.sampled.HasItsMemory())
          continue;
        late[each.pid] = "its agent belongs to another daemon, such as that of `tracectl run`";
      }
      if (late.empty() || IsCancelled() || std::chrono::steady_clock::now() > end) {
        reasons.merge(late);
        return reasons;
      }
      std::this_thread::sleep_for(10ms);
    }
  }

  void ReportUnloaded(const Reasons& reasons, bool are_sampled) {
    std::map<std::string, std::vector<int64_t>> by_reason;
    for (const auto& [pid, reason] : reasons) by_reason[reason].push_back(pid);
    for (const auto& [reason, pids] : by_reason) {
      if (warnings_.size() >= kMostNamed) break;
      output::Warn(warnings_.emplace_back(ToValidUtf8(fmt::format(
          "{} is left as it is and {}, because {}", FormatRanges("pid", pids),
          are_sampled ? "only sampled" : "needs an `attach --record samples`", reason))));
    }
  }

  void FitWindow(const Reasons& reasons) {
    if (!reasons.empty() && !Records(request_, "samples")) request_.add_sources("samples");
    if (!CountsSteps(request_)) return;
    if (reasons.size() < targets_.size()) {
      // An agent that has seen no step yet would take the rest of this one for the first.
      if (request_.delay_us() == 0) request_.set_skip_steps(request_.skip_steps() + 1);
      return;
    }
    request_.clear_steps();
    request_.clear_skip_steps();
    request_.clear_step_on();
    if (request_.duration_us() == 0) request_.set_duration_us(kInPlaceOfSteps.count());
  }

  absl::Status Save(fleet::CaptureSession& session, const std::set<std::string>& warned) const {
    ASSIGN_OR_RETURN(const v1::Capture capture, session.StopAndSave({}, warnings_));
    PrintClosingSummary(session.output_path());
    output::ReportTrouble(capture, warned);
    output::Inform(fmt::format("wrote {}: {}", session.output_path().string(),
                               output::DescribeCapture(capture)));
    return absl::OkStatus();
  }

  bool needs_agent_;
  v1::StartCaptureRequest request_;
  v1::Selector family_;                // whatever their ranks
  std::vector<Target> targets_;        // those that are to have the agent
  std::vector<std::string> warnings_;  // for the trace
  bool is_cancelled_ = false;
};

absl::StatusOr<int> Attach(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, flags::ToRequest(flags.capture));
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  ASSIGN_OR_RETURN(const uint64_t patience, ParseTime("--patience", flags.patience, 1));
  const bool needs_agent = NeedsAgent(flags, request);
  if (!needs_agent && CountsSteps(request))
    return UsageError("only the agent finds steps. Use --duration, or add `ops` to --record.");
  ASSIGN_OR_RETURN(std::vector<Target> targets,
                   attach::FindTargets(flags.selector.pids, Records(request, "native")));
  if (needs_agent) RETURN_IF_ERROR(CheckForDebuggers(flags.selector.pids));
  ASSIGN_OR_RETURN(OutputFile output, fleet::CreateOutput(flags.output));
  const launch::SignalRelay relay;
  return Attachment(flags, std::move(request), std::move(targets))
      .Run(std::move(output), std::chrono::microseconds(patience));
}

}  // namespace

void AddAttachCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "attach",
      .purpose = "Trace running processes that never loaded the agent; needs no daemon",
      .examples =
          "  tracectl attach 4121 --steps 5\n"
          "  tracectl attach 4121 --record samples --duration 10s    # loads nothing"};
  auto [command, flags] = line.Add(kHelp, Attach);
  command.AddNumbers("PID", "", flags.selector.pids, "With their descendants").Required();
  flags::AddCaptureFlags(command, flags.capture);
  flags::AddRanks(command, flags.selector.ranks);
  command.AddText("--patience", "TIME", flags.patience,
                  "Wait this long for a safe point to load the agent (default: 5s)");
  command.AddOutput(flags.output,
                    "A file, in a format of `export`, or a directory (default: trace.trd)");
}

}  // namespace tracerd::commands
