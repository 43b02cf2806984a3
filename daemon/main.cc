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

namespace tracerd {
namespace {

struct Options {
  std::string runtime_dir = DefaultRuntimeDir();
  std::string state_dir = DefaultStateDir();
  uint64_t min_free_bytes = uint64_t{256} << 20;
  std::string log_level = "info";
  bool is_private = false;
};

// Each attached process takes two descriptors.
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

absl::Status Serve(const Options& options) {
  umask(0077);  // the sockets and the traces are this user's alone
  RaiseDescriptorLimit();
  KeepFreedBlocks();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string runtime_dir = std::filesystem::absolute(options.runtime_dir);
  const std::string agent_socket = runtime_dir + abi::kAgentSocket;
  ASSIGN_OR_RETURN(const UniqueFd claim, ClaimRuntimeDir(runtime_dir));
  ASSIGN_OR_RETURN(CaptureStore store, CaptureStore::Open(options.state_dir));
  ASSIGN_OR_RETURN(UniqueFd listener, AgentServer::Listen(agent_socket));

  EventLoop loop;
  Daemon daemon(loop, std::move(listener), std::move(store), options.min_free_bytes);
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

int Main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Collects traces from the PyTorch and CUDA jobs on this host. Control it with tracectl.",
      "tracerd");
  app.set_version_flag("--version", TRACERD_VERSION);
  app.add_option("--runtime-dir", options.runtime_dir, "Where the sockets go")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--state-dir", options.state_dir, "Where traces are kept")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--min-free", options.min_free_bytes,
                 "End captures when less disk than this is free (default: 256MiB)")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
  app.add_option("--log-level", options.log_level)
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->capture_default_str();
  // For tracectl: write a line to stdout when ready, and exit when stdin closes.
  app.add_flag("--private", options.is_private)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  spdlog::set_default_logger(spdlog::stderr_color_mt("tracerd"));
  spdlog::set_level(spdlog::level::from_str(options.log_level));
  const absl::Status status = Serve(options);
  if (!status.ok()) fmt::print(stderr, "tracerd: {}\n", MessageOf(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace tracerd

int main(int argc, char** argv) { return tracerd::Main(argc, argv); }  // NOLINT(*-exception-escape)
