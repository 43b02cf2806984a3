#include <fmt/format.h>

#include "client/tracectl/commands.h"
#include "client/tracectl/daemon_client.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/subprocess.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/torch_adapter.h"

namespace tracerd {
namespace {

Check CheckDaemon() {
  const absl::StatusOr<DaemonClient> daemon = DaemonClient::Find();
  if (!daemon.ok()) return {"daemon", "note", MessageOf(daemon.status())};
  const absl::StatusOr<v1::GetStatusResponse> status = daemon->GetStatus();
  if (!status.ok()) return {"daemon", "problem", MessageOf(status.status())};
  return {"daemon", "ok",
          fmt::format("tracerd {} in {}", status->version(), daemon->runtime_dir())};
}

Check CheckTorch(const Options& options) {
  const std::string python =
      options.python.empty() ? GuessPython({}).value_or("python") : options.python;
  if (!FindProgram(python)) {
    return {"torch", options.python.empty() ? "note" : "problem",
            fmt::format("there is no program {}. Name the job's Python with --python.", python)};
  }
  const AdapterCheck adapter = CheckAdapter(python, options.fix);
  switch (adapter.state) {
    case AdapterState::kReady:
      return {"torch", "ok", fmt::format("the adapter for the torch of {} is built", python)};
    case AdapterState::kNoTorch:
      return {"torch", "note", python + " has no torch. Name the job's Python with --python."};
    case AdapterState::kPythonTooOld:
      return {"torch", "problem", python + " is too old. Use Python 3.10 or later."};
    case AdapterState::kUnsupported:
      return {"torch", "problem", adapter.reason};
    case AdapterState::kMissing:
      break;
  }
  return {"torch", "problem",
          fmt::format(
              "no adapter is built for the torch of {}, so operators are not recorded. {}", python,
              options.fix ? "The build's message is above." : "Run this again with --fix.")};
}

}  // namespace

absl::Status Doctor(const Options& options) {
  const std::vector<Check> checks = {CheckDaemon(), CheckTorch(options)};
  Table table({"", "", ""});
  absl::Status status;
  for (const Check& check : checks) {
    table.AddRow({check.name, check.result, check.text});
    if (check.result == "problem") status = absl::FailedPreconditionError("a check failed.");
  }
  options.json ? PrintJson(checks) : table.Print(stdout);
  return status;
}

}  // namespace tracerd
