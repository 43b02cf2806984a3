#include <unistd.h>

#include <csignal>
#include <iostream>

#include "client/tracectl/capture_session.h"
#include "client/tracectl/commands.h"
#include "client/tracectl/download.h"
#include "client/tracectl/text_output.h"

namespace tracerd {

absl::Status ServeBlock(const Options& options) {
  // A scheduler signals every process of a job. We end when the job does.
  for (const int signal : {SIGPIPE, SIGTERM, SIGHUP, SIGINT}) std::signal(signal, SIG_IGN);
  ASSIGN_OR_RETURN(v1::StartCaptureRequest request, ToRequest(options.capture));
  request.mutable_selector()->add_pids(getppid());
  ASSIGN_OR_RETURN(OutputFile output, CreateOutput(options.output));
  const absl::StatusOr<DaemonClient> attached = options.attached_to.empty()
                                                    ? absl::UnavailableError("")
                                                    : DaemonClient::Connect(options.attached_to);
  ASSIGN_OR_RETURN(CaptureSession session,
                   CaptureSession::Open(attached, std::move(output), options.private_dir));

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
  capture.mutable_source_notes()->erase("gpu");  // would warn at every block on a CPU machine
  ReportTrouble(capture);
  return absl::OkStatus();
}

}  // namespace tracerd
