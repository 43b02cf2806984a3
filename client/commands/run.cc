#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <future>
#include <set>

#include "base/text.h"
#include "client/commands/closing.h"
#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/capture_session.h"
#include "client/fleet/download.h"
#include "client/launch/absences.h"
#include "client/launch/signal_relay.h"
#include "client/launch/subprocess.h"
#include "client/launch/torch_adapter.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"
#include "proto/absence.h"
#include "proto/handshake.h"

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
constexpr auto kPatienceWithHostsDaemon = 5s;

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

void ReportSaved(const v1::Capture& capture, const fleet::CaptureSession& session,
                 const char* afterword) {
  // A warning of the daemon's, such as a refusal, has given the real cause.
  if (capture.processes() == 0 && capture.warnings().empty()) {
    output::Warn(
        "no process was traced. The command must run CPython 3.10 or later without -E, -I or -S, "
        "use CUDA or NVTX, or link libtracerd, and outlast --delay and match --ranks");
  }
  output::Inform(fmt::format("wrote {}: {}{}", session.output_path().string(),
                             output::DescribeCapture(capture), afterword));
}

// Returns the warnings too, for the trace.
std::vector<std::string> WarnOfAbsences(launch::Absences& absences,
                                        const fleet::CaptureSession& session) {
  std::vector<std::string> warnings;
  for (const std::string& process : absences.Take()) {
    output::Warn(warnings.emplace_back(fmt::format(
        "process {} could not attach when it started, so the trace lacks some or all of it. It "
        "needs access to {}, and a `ulimit -f` of {}",
        process, session.daemon().runtime_dir(), FormatBytes(sizeof(abi::Region)))));
  }
  return warnings;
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

absl::Status SuperviseFlight(fleet::CaptureSession& session, launch::Absences& absences,
                             std::future<v1::ProcessExit> exit) {
  std::set<std::string> reported;
  while (exit.wait_for(250ms) != std::future_status::ready)
    ReportTriggeredSnapshots(session.daemon(), reported);
  ASSIGN_OR_RETURN(const v1::Capture last,
                   session.SaveLastSnapshot(exit.get(), WarnOfAbsences(absences, session)));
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

// A daemon that waits for the job.
struct Recorder {
  fleet::CaptureSession session;
  std::string run_variable;  // the job's TRACERD_RUN
};

absl::StatusOr<Recorder> StartFlightRecorder(const Flags& flags, OutputFile output) {
  ASSIGN_OR_RETURN(const std::vector<std::string> arguments, FlightDaemonArguments(flags, output));
  ASSIGN_OR_RETURN(auto session, fleet::CaptureSession::OpenPrivate(arguments, std::move(output)));
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, session.daemon().GetStatus());
  return Recorder{std::move(session), status.flight_run_variable()};
}

void WarnOfHostsDaemon(const absl::Status& trouble) {
  output::Warn("using a private daemon, as the host's cannot record the job: " +
               MessageOf(trouble));
}

// The host's daemon, unless it would keep the job waiting.
absl::StatusOr<fleet::DaemonClient> FindPromptDaemon() {
  ASSIGN_OR_RETURN(fleet::DaemonClient daemon, fleet::DaemonClient::Find());
  fleet::DaemonClient impatient = daemon;
  impatient.set_timeout(kPatienceWithHostsDaemon);
  absl::Status answer = impatient.GetStatus().status();
  if (answer.ok()) return daemon;
  WarnOfHostsDaemon(answer);
  return answer;
}

absl::StatusOr<Recorder> StartCapture(v1::StartCaptureRequest request, OutputFile output) {
  ASSIGN_OR_RETURN(auto session,
                   fleet::CaptureSession::Open(FindPromptDaemon(), std::move(output)));
  request.mutable_selector()->set_run(true);
  absl::StatusOr<v1::Capture> capture = session.Start(request);
  if (!capture.ok() && !IsUsageError(capture.status()) && session.private_daemon() == nullptr) {
    WarnOfHostsDaemon(capture.status());
    RETURN_IF_ERROR(session.ChangeToPrivateDaemon());
    capture = session.Start(request);
  }
  RETURN_IF_ERROR(capture.status());
  return Recorder{std::move(session), capture->run_variable()};
}

// Passes warnings on while the job runs, and saves the trace as soon as the capture or the job
// ends.
absl::Status Supervise(fleet::CaptureSession& session, launch::Absences& absences,
                       std::future<v1::ProcessExit> exit) {
  std::set<std::string> warned;
  bool is_running = true;
  while (is_running && exit.wait_for(250ms) != std::future_status::ready)
    is_running = FollowCapture(session, warned);
  v1::StopCaptureRequest request;
  if (is_running) *request.add_exits() = exit.get();
  ASSIGN_OR_RETURN(v1::Capture capture,
                   session.StopAndSave(request, WarnOfAbsences(absences, session)));
  if (is_running) PrintClosingSummary(session.output_path());
  output::ReportTrouble(capture, warned);
  ReportSaved(capture, session, is_running ? "" : "; the job goes on");
  return absl::OkStatus();
}

std::map<std::string, std::string> JobEnvironment(const Recorder& recorder,
                                                  const launch::Absences& absences) {
  std::map<std::string, std::string> environment = {
      {"TRACERD", "1"},
      {abi::kRunVariable, recorder.run_variable},
      {abi::kAbsenceVariable, absences.name()},
      {abi::kRuntimeDirVariable, recorder.session.daemon().runtime_dir()},
      {"PYTHONPATH", launch::PythonPathWithAgent()}};
  // Each names one library, so another profiler's is left in place.
  for (const char* variable : {"CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"}) {
    const char* theirs = std::getenv(variable);
    if (theirs == nullptr || *theirs == '\0')
      environment[variable] = launch::InstallPrefix() / "lib/libtracerd.so.1";
  }
  return environment;
}

// As from `env`, and as waitpid would give it.
int StatusOfFailedStart(const absl::Status& failure) {
  output::Complain(MessageOf(failure));
  return W_EXITCODE(absl::IsNotFound(failure) ? kNotFound : kCannotRun, 0);
}

// These two return waitpid's status for the job.
int RunUntraced(const Flags& flags, launch::SignalRelay& relay, const absl::Status& cause) {
  output::Warn("the job runs untraced: " + MessageOf(cause));
  const absl::StatusOr<pid_t> job = launch::Spawn({.command = flags.command, .environment = {}});
  return job.ok() ? relay.ForwardUntilExit(*job, [](int) {}) : StatusOfFailedStart(job.status());
}

int RunTraced(const Flags& flags, launch::SignalRelay& relay, Recorder recorder) {
  fleet::CaptureSession& session = recorder.session;
  launch::Absences absences;
  const absl::StatusOr<pid_t> job =
      launch::Spawn({.command = flags.command, .environment = JobEnvironment(recorder, absences)});
  if (!job.ok()) {
    session.Discard();
    return StatusOfFailedStart(job.status());
  }

  std::promise<v1::ProcessExit> exited;
  auto saving = std::async(std::launch::async, flags.flight.is_on ? SuperviseFlight : Supervise,
                           std::ref(session), std::ref(absences), exited.get_future());
  const int status = relay.ForwardUntilExit(*job, [&](int signal) {
    if (signal == SIGTERM && flags.flight.is_on) session.private_daemon()->TellOfTermination();
  });
  v1::ProcessExit exit;
  exit.set_pid(*job);
  WIFSIGNALED(status) ? exit.set_signal(WTERMSIG(status)) : exit.set_code(WEXITSTATUS(status));
  exited.set_value(exit);
  if (const absl::Status saved = WaitUntilSaved(std::move(saving), session); !saved.ok())
    output::Warn("the trace was not saved: " + MessageOf(saved));
  return status;
}

absl::StatusOr<Recorder> StartRecorder(const Flags& flags, v1::StartCaptureRequest request,
                                       absl::StatusOr<OutputFile> output) {
  RETURN_IF_ERROR(output.status());
  RETURN_IF_ERROR(CheckFileSizeLimit());
  return flags.flight.is_on ? StartFlightRecorder(flags, *std::move(output))
                            : StartCapture(std::move(request), *std::move(output));
}

// Returns waitpid's status for the job. Only a mistake on the command line keeps the job from
// starting, as a rank that never starts would hang all the others.
absl::StatusOr<int> RunJob(const Flags& flags, v1::StartCaptureRequest request) {
  absl::StatusOr<OutputFile> output =
      fleet::CreateOutput(flags.output.empty() ? "trace.trd" : flags.output);
  if (!output.ok() && !flags.output.empty() && !IsDiskTrouble(output.status()))
    return output.status();
  if (output.ok()) PrepareTorch(flags);

  launch::SignalRelay relay;
  absl::StatusOr<Recorder> recorder = StartRecorder(flags, std::move(request), std::move(output));
  if (IsUsageError(recorder.status())) return recorder.status();
  if (const int signal = launch::SignalRelay::TakeRequestToEnd()) {
    if (recorder.ok()) recorder->session.Discard();
    return W_EXITCODE(0, signal);
  }
  return recorder.ok() ? RunTraced(flags, relay, *std::move(recorder))
                       : RunUntraced(flags, relay, recorder.status());
}

// Sets the variables of leading NAME=VALUE words, as `env` does, and returns the rest.
std::vector<std::string> ApplyAssignments(const std::vector<std::string>& words) {
  auto word = words.begin();
  for (; word != words.end() && word->find('=') != std::string::npos && !launch::FindProgram(*word);
       ++word) {
    const size_t equals = word->find('=');
    setenv(word->substr(0, equals).c_str(), word->c_str() + equals + 1, 1);
  }
  return {word, words.end()};
}

// If the job died of a signal, so do we.
absl::StatusOr<int> Run(const Flags& typed) {
  Flags flags = typed;
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, flags::ToRequest(flags.capture));
  ASSIGN_OR_RETURN(*request.mutable_selector(), flags::ToSelector(flags.selector));
  flags.command = ApplyAssignments(typed.command);
  if (flags.command.empty()) return UsageError("name a program after the variables.");
  const std::string& program = flags.command.front();
  if (program.find('/') == std::string::npos && !launch::FindProgram(program)) {
    output::Complain(
        fmt::format("cannot run {}: there is no such program. Check PATH; to run a script, put "
                    "its interpreter first, as in `tracectl run -- python train.py`.",
                    program));
    return kNotFound;
  }
  ASSIGN_OR_RETURN(const int status, RunJob(flags, std::move(request)));
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  launch::DieOf(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

void AddFlightFlags(flags::Command& command, FlightFlags& flags) {
  flags::Flag on =
      command.AddSwitch("--flight-recorder", flags.is_on,
                        "Keep only the recent past, and save it on a death, a hang or a slow step");
  for (const char* other :
       {"--sample-rate", "--scopes", "--outermost", "--no-views", "--delay", "--skip-steps",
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
