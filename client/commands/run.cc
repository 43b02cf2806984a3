#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <future>
#include <set>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_session.h"
#include "client/fleet/download.h"
#include "client/launch/signal_relay.h"
#include "client/launch/subprocess.h"
#include "client/launch/torch_adapter.h"
#include "client/output/daemon_text.h"
#include "client/output/explain_output.h"
#include "client/output/terminal.h"
#include "client/output/trace_text.h"
#include "proto/handshake.h"
#include "trace/export/export.h"
#include "trace/import/open_trace.h"

namespace tracerd::commands {
namespace {

struct FlightFlags {
  bool is_on = false;
  std::string hang_after;
  std::string slow_min;
  std::string snapshot_dir;
};

struct Flags {
  flags::CaptureFlags capture;
  flags::SelectorFlags selector;
  FlightFlags flight;
  std::string output;
  std::vector<std::string> command;
};

using namespace std::chrono_literals;

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr size_t kClosingRows = 10;

// The job is gone. The first request to end gets an answer, and the second is obeyed.
absl::Status WaitUntilSaved(std::future<absl::Status> saved, const fleet::CaptureSession& session) {
  bool was_asked = false;
  while (saved.wait_for(50ms) != std::future_status::ready) {
    const int signal = launch::SignalRelay::TakeRequestToEnd();
    if (signal == 0) continue;
    if (std::exchange(was_asked, true)) {
      output::Inform("interrupted. " + session.WhereTheTraceIs());
      launch::DieOf(signal);
    }
    output::Inform("saving the trace; interrupt again to give up");
  }
  return saved.get();
}

absl::Status CheckFileSizeLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= sizeof(abi::Region)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      fmt::format("the agent's shared memory counts as a file of {}, which `ulimit -f` forbids. "
                  "Raise that limit.",
                  FormatBytes(sizeof(abi::Region))));
}

void PrepareTorch(const Flags& flags) {
  const std::optional<std::string> python = launch::GuessPython(flags.command);
  if (python && launch::CheckAdapter(*python, true).state == launch::AdapterState::kMissing) {
    output::Warn("going on without torch's operators");
  }
}

void PrintClosingSummary(const std::filesystem::path& path) {
  // Reading JSON back can take longer than the job did.
  if (exporter::ExportFormatOf(path) == "kineto" || !std::filesystem::is_regular_file(path)) return;
  absl::StatusOr<store::Trace> trace = importer::OpenTrace(path);
  if (!trace.ok()) return;
  const absl::StatusOr<analysis::Summary> summary =
      analysis::Summarize({&*trace, 1}, analysis::GroupBy::kOp);
  if (!summary.ok() || summary->events == 0) return;
  output::PrintLine(stderr, "");
  output::PrintSummary(stderr, *summary, analysis::GroupBy::kOp, kClosingRows);
  output::PrintLine(stderr, "");
  if (const absl::StatusOr<explain::Explanation> explanation = explain::Explain({&*trace, 1}, {});
      explanation.ok()) {
    output::PrintTopFindings(stderr, *explanation);
  }
}

void ReportSaved(const v1::Capture& capture, const fleet::CaptureSession& session,
                 const char* afterword) {
  if (capture.processes() == 0) {
    output::Warn(
        "no process was traced. The command must run CPython 3.10 or later without -E, -I or -S, "
        "use CUDA or NVTX, or link libtracerd, and outlast --delay and match --ranks");
  }
  output::Inform(fmt::format("wrote {}: {}{}", session.output_path().string(),
                             output::DescribeCapture(capture), afterword));
}

// The daemon has copied them to where they stay.
void ReportTriggeredSnapshots(const fleet::DaemonClient& daemon, std::set<std::string>& kept) {
  for (const v1::Capture& snapshot : daemon.ListCaptures().value_or(std::vector<v1::Capture>())) {
    if (snapshot.copy_path().empty() || !kept.insert(snapshot.id()).second) continue;
    output::Warn(fmt::format("{}; saved {}", snapshot.end_reason(), snapshot.copy_path()));
    PrintClosingSummary(snapshot.copy_path());
    daemon.Delete(snapshot.id()).IgnoreError();
  }
}

absl::Status SuperviseFlight(fleet::CaptureSession& session, std::future<v1::ProcessExit> exit) {
  std::set<std::string> reported;
  while (exit.wait_for(250ms) != std::future_status::ready)
    ReportTriggeredSnapshots(session.daemon(), reported);
  ASSIGN_OR_RETURN(const v1::Capture last, session.SaveLastSnapshot(exit.get()));
  ReportTriggeredSnapshots(session.daemon(), reported);
  PrintClosingSummary(session.output_path());
  output::ReportTrouble(last);
  ReportSaved(last, session, "");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> FlightDaemonArguments(const Flags& flags,
                                                               const OutputFile& output) {
  const FlightFlags& flight = flags.flight;
  RETURN_IF_ERROR(ParseTime("--hang-after", flight.hang_after, 0).status());
  RETURN_IF_ERROR(ParseTime("--slow-min", flight.slow_min, 0).status());
  std::error_code ignored;
  const bool is_device = std::filesystem::is_other(output.path(), ignored);
  const std::string beside =
      is_device ? "." : std::filesystem::absolute(output.path(), ignored).parent_path();
  std::vector<std::string> arguments = {"--flight-recorder"};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) arguments.push_back(fmt::format("{}={}", flag, value));
  };
  add("--flight-record", flags.capture.record.empty() ? "" : "samples," + flags.capture.record);
  add("--hang-after", flight.hang_after);
  add("--slow-min", flight.slow_min);
  add("--snapshot-dir", flight.snapshot_dir.empty() ? beside : flight.snapshot_dir);
  return arguments;
}

absl::StatusOr<fleet::CaptureSession> OpenSession(const Flags& flags, OutputFile output) {
  if (!flags.flight.is_on)
    return fleet::CaptureSession::Open(fleet::DaemonClient::Find(), std::move(output));
  ASSIGN_OR_RETURN(const std::vector<std::string> arguments, FlightDaemonArguments(flags, output));
  return fleet::CaptureSession::OpenFlight(arguments, std::move(output));
}

// Returns the job's TRACERD_RUN.
absl::StatusOr<std::string> Begin(fleet::CaptureSession& session, v1::StartCaptureRequest request,
                                  bool is_flight) {
  if (is_flight) {
    ASSIGN_OR_RETURN(const v1::GetStatusResponse status, session.daemon().GetStatus());
    return status.flight_run_variable();
  }
  request.mutable_selector()->set_run(true);
  absl::StatusOr<v1::Capture> capture = session.Start(request);
  // A rank that never starts would hang all the others.
  if (absl::IsResourceExhausted(capture.status()) && !session.has_private_daemon()) {
    output::Warn("using a private daemon, as the host's has no room: " +
                 MessageOf(capture.status()));
    RETURN_IF_ERROR(session.ChangeToPrivateDaemon());
    capture = session.Start(request);
  }
  RETURN_IF_ERROR(capture.status());
  return capture->run_variable();
}

// Passes warnings on while the job runs, and saves the trace as soon as the capture or the job
// ends.
absl::Status Supervise(fleet::CaptureSession& session, std::future<v1::ProcessExit> exit) {
  std::set<std::string> warned;
  bool is_running = true;
  while (is_running && exit.wait_for(250ms) != std::future_status::ready) {
    const absl::StatusOr<v1::GetStatusResponse> status = session.daemon().GetStatus();
    if (!status.ok()) continue;
    is_running = false;
    for (const v1::Capture& capture : status->running()) {
      if (capture.id() != session.id()) continue;
      is_running = true;
      for (const std::string& warning : capture.warnings()) {
        if (warned.insert(warning).second) output::Warn(warning);
      }
    }
  }
  v1::StopCaptureRequest request;
  if (is_running) *request.add_exits() = exit.get();
  ASSIGN_OR_RETURN(v1::Capture capture, session.StopAndSave(request));
  if (is_running) PrintClosingSummary(session.output_path());
  output::ReportTrouble(capture, warned);
  ReportSaved(capture, session, is_running ? "" : "; the job goes on");
  return absl::OkStatus();
}

std::map<std::string, std::string> JobEnvironment(const std::string& run_variable,
                                                  fleet::CaptureSession& session) {
  std::map<std::string, std::string> environment = {
      {"TRACERD", "1"},
      {abi::kRunVariable, run_variable},
      {abi::kRuntimeDirVariable, session.daemon().runtime_dir()},
      {"PYTHONPATH", launch::PythonPathWithAgent()}};
  // Each names one library, so another profiler's is left in place.
  for (const char* variable : {"CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"}) {
    const char* theirs = std::getenv(variable);
    if (theirs == nullptr || *theirs == '\0')
      environment[variable] = launch::InstallPrefix() / "lib/libtracerd.so.1";
  }
  return environment;
}

// Returns waitpid's status for the job, and how saving its trace went.
absl::StatusOr<std::pair<int, absl::Status>> RunTraced(const Flags& flags,
                                                       v1::StartCaptureRequest request,
                                                       OutputFile output) {
  launch::SignalRelay relay;
  ASSIGN_OR_RETURN(fleet::CaptureSession session, OpenSession(flags, std::move(output)));
  ASSIGN_OR_RETURN(const std::string run_variable,
                   Begin(session, std::move(request), flags.flight.is_on));
  if (const int signal = launch::SignalRelay::TakeRequestToEnd()) {
    session.Discard();
    return std::pair(W_EXITCODE(0, signal), absl::OkStatus());
  }
  const absl::StatusOr<pid_t> job = launch::Spawn(
      {.command = flags.command, .environment = JobEnvironment(run_variable, session)});
  if (!job.ok()) {
    session.Discard();
    return std::pair(W_EXITCODE(kCannotRun, 0), job.status());
  }

  std::promise<v1::ProcessExit> exited;
  auto saved = std::async(std::launch::async, flags.flight.is_on ? SuperviseFlight : Supervise,
                          std::ref(session), exited.get_future());
  const int status = relay.ForwardUntilExit(*job);
  v1::ProcessExit exit;
  exit.set_pid(*job);
  WIFSIGNALED(status) ? exit.set_signal(WTERMSIG(status)) : exit.set_code(WEXITSTATUS(status));
  exited.set_value(exit);
  return std::pair(status, WaitUntilSaved(std::move(saved), session));
}

// If the job died of a signal, so do we.
absl::StatusOr<int> Run(const Flags& flags) {
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, flags::ToRequest(flags.capture));
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  if (!launch::FindProgram(flags.command.front())) {
    output::Complain(
        fmt::format("cannot run {}: there is no such program. Check PATH; to run a script, put "
                    "its interpreter first, as in `tracectl run -- python train.py`.",
                    flags.command.front()));
    return kNotFound;
  }
  ASSIGN_OR_RETURN(OutputFile output,
                   fleet::CreateOutput(flags.output.empty() ? "trace.trd" : flags.output));
  RETURN_IF_ERROR(CheckFileSizeLimit());
  PrepareTorch(flags);

  ASSIGN_OR_RETURN(const auto outcome, RunTraced(flags, std::move(request), std::move(output)));
  const auto& [status, saved] = outcome;
  if (!saved.ok()) output::Complain(MessageOf(saved));
  if (WIFSIGNALED(status)) {
    launch::DieOf(WTERMSIG(status));
    return 128 + WTERMSIG(status);
  }
  return WEXITSTATUS(status) == 0 && !saved.ok() ? 1 : WEXITSTATUS(status);
}

void AddFlightFlags(flags::Command& command, FlightFlags& flags) {
  flags::Flag on =
      command.AddSwitch("--flight-recorder", flags.is_on,
                        "Keep only the recent past, and save it on a death, a hang or a slow step");
  for (const char* other : {"--sample-rate", "--scopes", "--outermost", "--delay", "--skip-steps",
                            "--duration", "--steps", "--step-on", "--max-size", "--ranks"}) {
    on.Excludes(other);
  }
  for (flags::Flag flag : {
           command.AddText("--hang-after", "TIME", flags.hang_after,
                           "Without progress for this long is a hang (default: 5m)"),
           command.AddText("--slow-min", "TIME", flags.slow_min,
                           "No shorter step counts as slow (default: 100ms)"),
           command.AddText("--snapshot-dir", "DIR", flags.snapshot_dir,
                           "For those snapshots (default: beside the output)"),
       }) {
    flag.Needs("--flight-recorder");
  }
}

}  // namespace

void AddRunCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "run",
      .purpose = "Run a command and trace it; needs no daemon",
      .examples =
          "  tracectl run -- python train.py\n"
          "  tracectl run --skip-steps 10 --steps 5 -o t.json -- python train.py\n"
          "  tracectl run --flight-recorder --hang-after 2m -- python train.py\n"
          "  tracectl run --record shapes -o traces/ -- torchrun --nproc-per-node 8 train.py"};
  auto [command, flags] = line.Add(kHelp, Run);
  flags::AddCaptureFlags(command, flags.capture);
  flags::AddRanks(command, flags.selector.ranks);
  AddFlightFlags(command, flags.flight);
  command.AddOutput(flags.output,
                    "A file, in a format of `export`, or a directory (default: trace.trd)");
  command.AddTexts("COMMAND", "", flags.command, "The job").Required();
  command.EndFlagsAtPositionals();
}

}  // namespace tracerd::commands
