#include <dlfcn.h>
#include <fmt/format.h>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/fleet/agent_protocol.h"
#include "client/fleet/daemon_client.h"
#include "client/launch/subprocess.h"
#include "client/launch/torch_adapter.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"

namespace tracerd::commands {
namespace {

struct Flags {
  bool fix = false;
  std::string python;
  bool json = false;
};

output::Check CheckDaemon() {
  const absl::StatusOr<fleet::DaemonClient> daemon = fleet::DaemonClient::Find();
  if (!daemon.ok()) return {"daemon", "note", MessageOf(daemon.status())};
  const absl::StatusOr<v1::GetStatusResponse> status = daemon->GetStatus();
  if (!status.ok()) return {"daemon", "problem", MessageOf(status.status())};
  if (const absl::Status fit = fleet::CheckRecordsOurAgent(*status); !fit.ok())
    return {"daemon", "problem", MessageOf(fit)};
  const absl::StatusOr<v1::ListProcessesResponse> list = daemon->ListProcesses({});
  if (!list.ok()) return {"daemon", "problem", MessageOf(list.status())};
  if (const int refused = list->refused_size(); refused != 0) {
    return {
        "daemon", "problem",
        output::DescribeRefused(list->refused(0), false) +
            (refused > 1 ? fmt::format(" `tracectl ps` names {} more.", FormatCount(refused - 1))
                         : "")};
  }
  return {"daemon", "ok",
          fmt::format("tracerd {} in {}", status->version(), daemon->runtime_dir())};
}

output::Check CheckTorch(const Flags& flags) {
  const std::string python =
      flags.python.empty() ? launch::GuessPython({}).value_or("python") : flags.python;
  if (!launch::FindProgram(python)) {
    return {"torch", flags.python.empty() ? "note" : "problem",
            fmt::format("there is no program {}. Name the job's Python with --python.", python)};
  }
  const launch::AdapterCheck adapter = launch::CheckAdapter(python, flags.fix);
  switch (adapter.state) {
    case launch::AdapterState::kReady:
      return {"torch", "ok", fmt::format("the adapter for the torch of {} is built", python)};
    case launch::AdapterState::kNoTorch:
      return {"torch", "note", python + " has no torch. Name the job's Python with --python."};
    case launch::AdapterState::kPythonTooOld:
      return {"torch", "problem", python + " is too old. Use Python 3.10 or later."};
    case launch::AdapterState::kUnsupported:
      return {"torch", "problem", adapter.reason};
    case launch::AdapterState::kMissing:
      break;
  }
  return {"torch", "problem",
          fmt::format("no adapter is built for the torch of {}, so operators are not recorded. {}",
                      python,
                      flags.fix ? "The build's message is above." : "Run this again with --fix.")};
}

// This check never calls CUPTI, some versions of which crash without a driver.
output::Check CheckGpu() {
  constexpr const char* kConsequence = "so `gpu` records nothing. The other sources work.";
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) {
    return {
        "gpu", "note",
        fmt::format("there is no NVIDIA driver (libcuda.so.1), {} In a container, pass the GPU in.",
                    kConsequence)};
  }
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"));
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0) {
    return {"gpu", "note",
            fmt::format("libcuda.so.1 is the CUDA toolkit's stub, not a driver, {} Take its folder "
                        "off LD_LIBRARY_PATH.",
                        kConsequence)};
  }
  const std::string cuda =
      fmt::format("the driver supports CUDA {}.{}", version / 1000, version % 1000 / 10);
  if (version < 12000)
    return {"gpu", "problem", cuda + ", and `gpu` needs CUDA 12. Upgrade the driver."};
  if (dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL) == nullptr) {
    return {"gpu", "note",
            cuda + ", but there is no libnvidia-ml.so.1, so there are no GPU counters"};
  }
  return {"gpu", "ok", cuda + ", and NVML is there"};
}

absl::Status Doctor(const Flags& flags) {
  const std::vector<output::Check> checks = {CheckDaemon(), CheckTorch(flags), CheckGpu()};
  output::Table table({"", "", ""});
  absl::Status status;
  for (const output::Check& check : checks) {
    table.AddRow({check.name, check.result, check.text});
    if (check.result == "problem") status = absl::FailedPreconditionError("a check failed.");
  }
  flags.json ? output::PrintJson(checks) : table.Print(stdout);
  return status;
}

}  // namespace

void AddDoctorCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "doctor",
      .purpose = "Check that jobs can be traced",
      .examples = "  tracectl doctor --fix --python .venv/bin/python"};
  auto [command, flags] = line.Add(kHelp, Doctor);
  command.AddSwitch("--fix", flags.fix, "Build the torch adapter if it is missing");
  command.AddText("--python", "PATH", flags.python, "The job's Python (default: the one on PATH)");
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
