// The helper process of tracerd.capture(), which talks to it in lines. The helper prints the
// runtime directory, reads "start", prints the capture's id, and reads "stop". It saves the trace
// if stdin just closes.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "client/commands/commands.h"
#include "client/flags/capture_flags.h"
#include "client/fleet/capture_session.h"
#include "client/fleet/download.h"
#include "client/output/daemon_text.h"
#include "trace/model/notes.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::CaptureFlags capture;
  std::string output;
  std::string attached_to;
  std::string private_dir;
};

absl::Status ServePythonCapture(const Flags& flags) {
  // A scheduler signals every process of a job. We end when the job does.
  for (const int signal : {SIGPIPE, SIGTERM, SIGHUP, SIGINT}) std::signal(signal, SIG_IGN);
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, flags::ToRequest(flags.capture));
  request.mutable_selector()->add_pids(getppid());
  ASSIGN_OR_RETURN(OutputFile output, fleet::CreateOutput(flags.output));
  const absl::StatusOr<fleet::DaemonClient> attached =
      flags.attached_to.empty() ? absl::UnavailableError("")
                                : fleet::DaemonClient::Connect(flags.attached_to);
  ASSIGN_OR_RETURN(fleet::CaptureSession session,
                   fleet::CaptureSession::Open(attached, std::move(output), flags.private_dir));

  std::cout << session.daemon().runtime_dir() << std::endl;
  std::string command;
  if (!std::getline(std::cin, command) || command != "start") return absl::OkStatus();
  RETURN_IF_ERROR(session.Start(request).status());
  std::cout << session.id() << std::endl;
  if (std::getline(std::cin, command) && command == "cancel") {
    session.Discard();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(v1::Capture capture, session.StopAndSave({}));
  // These would warn at every block on a CPU machine, or with a DataLoader.
  auto& notes = *capture.mutable_source_notes();
  for (auto note = notes.begin(); note != notes.end();)
    note = model::SaysNothingIsMissing(note->second) ? notes.erase(note) : std::next(note);
  output::ReportTrouble(capture);
  return absl::OkStatus();
}

}  // namespace

void AddServePythonCaptureCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kHidden, .name = "serve-block", .purpose = "", .examples = ""};
  auto [command, flags] = line.Add(kHelp, ServePythonCapture);
  command.AddInternal("--record", flags.capture.record);
  command.AddInternal("--scopes", flags.capture.scopes);
  command.AddSwitch("--outermost", flags.capture.outermost, "");
  command.AddSwitch("--no-views", flags.capture.no_views, "");
  command.AddInternal("--output", flags.output).Required();
  command.AddInternal("--attached-to", flags.attached_to);
  command.AddInternal("--private-dir", flags.private_dir);
}

}  // namespace tracerd::commands
