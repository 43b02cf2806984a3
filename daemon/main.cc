#include <malloc.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "daemon/daemon.h"
#include "daemon/rpc_server.h"
#include "daemon/runtime_dir.h"
#include "daemon/sampler/stack_dump.h"

namespace tracerd {
namespace {

// Each attached process takes three descriptors.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Blocks of events come and go by the hundred each second. Left to itself, malloc returns each to
// the kernel and faults it in again.
void KeepFreedBlocks() {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

absl::Status Serve(const Settings& options) {
  umask(0077);  // the sockets and the traces are this user's alone
  RaiseDescriptorLimit();
  KeepFreedBlocks();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string& runtime_dir = options.runtime_dir;
  const std::string agent_socket = runtime_dir + abi::kAgentSocket;
  ASSIGN_OR_RETURN(const UniqueFd claim, ClaimRuntimeDir(runtime_dir));
  ASSIGN_OR_RETURN(CaptureStore store, CaptureStore::Open(options.state_dir));
  RETURN_IF_ERROR(PrepareSnapshotDir(options.flight.snapshot_dir));
  ASSIGN_OR_RETURN(UniqueFd listener, AgentServer::Listen(agent_socket));

  EventLoop loop;
  Daemon daemon(loop, std::move(listener), std::move(store), options);
  const auto shut_down = [&] { daemon.Shutdown([&] { loop.Stop(); }); };
  EventLoop::Watch end;
  if (options.is_private) {
    // A scheduler signals every process of a job, and the trace must still be saved afterwards.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2})
      std::signal(signal, SIG_IGN);
    end = loop.WhenReadable(STDIN_FILENO, [&] {
      end = nullptr;
      shut_down();
    });
  } else {
    end = loop.OnSignal({SIGINT, SIGTERM}, shut_down);
  }
  ASSIGN_OR_RETURN(auto server, RpcServer::Start(runtime_dir, loop, daemon));
  spdlog::info("tracerd {} is listening in {} and keeps traces in {}", TRACERD_VERSION, runtime_dir,
               options.state_dir);
  if (options.is_private) WriteAll(STDOUT_FILENO, "\n");
  loop.Run();

  unlink(agent_socket.c_str());
  server = nullptr;
  if (options.is_private) rmdir(runtime_dir.c_str());
  return absl::OkStatus();
}

// Flags override the file.
absl::StatusOr<Settings> ReadSettings(const std::string& file,
                                      const std::map<std::string, std::string>& flags) {
  Settings settings = DefaultSettings();
  if (!file.empty()) RETURN_IF_ERROR(ReadSettingsFile(file, settings));
  for (const SettingInfo& setting : AllSettings()) {
    const std::string& text = flags.at(setting.name);
    if (!text.empty())
      RETURN_IF_ERROR(setting.parse(std::string("--") + setting.name, text, settings));
  }
  return settings;
}

void AddSettingFlags(CLI::App& app, std::map<std::string, std::string>& flags) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  for (const auto& [name, placeholder, usual, help, parse] : AllSettings()) {
    if (placeholder == nullptr) {
      app.add_flag(fmt::format("--{}", name), flags[name], help);
    } else {
      const std::string text = *usual != '\0' ? fmt::format("{} (default: {})", help, usual) : help;
      app.add_option(fmt::format("--{}", name), flags[name], text)
          ->type_name(placeholder)
          ->check(not_empty);
    }
  }
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Collects traces from the PyTorch and CUDA jobs on this host. Control it with tracectl.",
      "tracerd");
  app.set_version_flag("--version", TRACERD_VERSION);
  std::string file;
  app.add_option("--config", file, "A TOML file whose keys are the flags below")->type_name("FILE");
  std::map<std::string, std::string> flags;
  AddSettingFlags(app, flags);
  // For tracectl: write a line to stdout when ready, and exit when stdin closes.
  const CLI::Option* is_private = app.add_flag("--private")->group("");
  // For tracectl: write that process's ProcessStacks to stdout, with the caller's permissions.
  int32_t pid_to_dump = 0;
  app.add_option("--dump-stacks", pid_to_dump)->group("");
  const CLI::Option* with_native = app.add_flag("--native")->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (pid_to_dump != 0) {
    return DumpStacksOfPid(pid_to_dump, !with_native->empty())
                   .SerializeToFileDescriptor(STDOUT_FILENO)
               ? 0
               : 1;
  }
  absl::StatusOr<Settings> settings = ReadSettings(file, flags);
  if (!settings.ok()) {
    fmt::print(stderr, "tracerd: {}\n", MessageOf(settings.status()));
    return 2;
  }
  settings->is_private = !is_private->empty();
  spdlog::set_default_logger(spdlog::stderr_color_mt("tracerd"));
  spdlog::set_level(spdlog::level::from_str(settings->log_level));
  const absl::Status status = Serve(*settings);
  if (!status.ok()) fmt::print(stderr, "tracerd: {}\n", MessageOf(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace tracerd

int main(int argc, char** argv) { return tracerd::Main(argc, argv); }  // NOLINT(*-exception-escape)
