#include "daemon/serve.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "daemon/api/metrics_server.h"
#include "daemon/api/rpc_server.h"
#include "daemon/core/daemon.h"
#include "daemon/ship/destination.h"
#include "probes/nvml/nvml_sampler.h"

namespace tracerd {
namespace {

using namespace std::chrono_literals;
using Watches = std::vector<runtime::EventLoop::Watch>;

// Between a scheduler's SIGTERM and its SIGKILL, which comes for us too, there are usually 30 s.
constexpr auto kTimeToExit = 5s;
// What kills tracectl often kills its job next, and the snapshot should then show that death.
constexpr auto kTimeToDie = 500ms;
// Repairing at once, by inotify, would fail an `rm -r` that is still emptying the directory.
constexpr auto kRepairPeriod = 500ms;
constexpr auto kCertificatePeriod = 2s;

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
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  // malloc_trim spares the top of each other arena, and every capture's thread may fill another.
  mallopt(M_ARENA_MAX, 1);
}

absl::Status Reload(const runtime::SettingSources& sources, core::Daemon& daemon,
                    api::RpcServer& server) {
  ASSIGN_OR_RETURN(runtime::Settings fresh, runtime::ReadSettings(sources));
  const std::vector<std::string> kept = runtime::KeepFixedSettings(daemon.settings(), fresh);
  RETURN_IF_ERROR(flight::PrepareSnapshotDir(fresh.flight.snapshot_dir));
  RETURN_IF_ERROR(server.Reconfigure(fresh));
  runtime::SetLogLevel(fresh.log_level);
  daemon.Reconfigure(std::move(fresh));
  if (!kept.empty()) spdlog::warn("changing {} needs a restart", fmt::join(kept, " or "));
  spdlog::info("reloaded the settings");
  return absl::OkStatus();
}

// Nothing sends SIGHUP when a Kubernetes secret changes. The files may be replaced one by one, so
// they must read the same twice. What fails is tried only once.
runtime::EventLoop::Watch FollowCertificates(runtime::EventLoop& loop, core::Daemon& daemon,
                                             api::RpcServer& server) {
  struct Files {
    TlsFiles last_read;
    TlsFiles last_tried;
  };
  return loop.Every(kCertificatePeriod, [&, seen = std::make_shared<Files>()] {
    if (daemon.settings().listen.empty()) return;
    const absl::StatusOr<TlsFiles> files = ReadTlsFiles(daemon.settings().texts.at("tls-dir"));
    if (!files.ok() || *files != std::exchange(seen->last_read, *files) ||
        *files == std::exchange(seen->last_tried, *files) || *files == daemon.settings().tls)
      return;
    runtime::Settings fresh = daemon.settings();
    fresh.tls = *files;
    if (const absl::Status status = server.Reconfigure(fresh); !status.ok())
      return spdlog::error("kept the old certificates: {}", MessageOf(status));
    daemon.Reconfigure(std::move(fresh));
    spdlog::info("loaded the new certificates");
  });
}

// A private daemon ends when its tracectl does. A scheduler signals every process of a job, and the
// trace must still be saved afterwards.
Watches FollowTracectl(runtime::EventLoop& loop, core::Daemon& daemon) {
  for (const int signal : {SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU})
    std::signal(signal, SIG_IGN);
  const auto lifeline = std::make_shared<runtime::EventLoop::Watch>();
  *lifeline = loop.WhenReadable(STDIN_FILENO, [&, watch = lifeline.get()] {
    const auto shut_down = [&] { daemon.Shutdown([&] { loop.Stop(); }); };
    char farewell = 0;
    const bool was_killed = read(STDIN_FILENO, &farewell, 1) != 1;
    if (!was_killed || daemon.settings().flight.snapshot_dir.empty()) {
      *watch = nullptr;
      return shut_down();
    }
    *watch = loop.After(kTimeToDie, [&, shut_down] {
      daemon.SnapshotRunningJobs("`tracectl run` was killed");
      shut_down();
    });
  });
  return {lifeline,
          loop.OnSignal({SIGTERM}, [&, timer = std::make_shared<runtime::EventLoop::Watch>()] {
            if (*timer) return;
            *timer = loop.After(kTimeToExit, [&] {
              daemon.SnapshotRunningJobs("the job was told to end, and went on");
            });
          })};
}

Watches FollowServiceManager(const runtime::SettingSources& sources, runtime::EventLoop& loop,
                             core::Daemon& daemon, api::RpcServer& server) {
  Watches watches = {loop.OnSignal({SIGINT, SIGTERM},
                                   [&] {
                                     sd_notify(0, "STOPPING=1");
                                     daemon.Shutdown([&] { loop.Stop(); });
                                   }),
                     loop.OnSignal({SIGHUP}, [&] {
                       sd_notify(0, "RELOADING=1");
                       const absl::Status status = Reload(sources, daemon, server);
                       if (!status.ok())
                         spdlog::error("kept the old settings: {}", MessageOf(status));
                       sd_notify(0, "READY=1");
                     })};
  watches.push_back(FollowCertificates(loop, daemon, server));
  // From the thread that drains, so that the pings stop if that hangs.
  if (uint64_t limit = 0; sd_watchdog_enabled(0, &limit) > 0)
    watches.push_back(
        loop.Every(std::chrono::microseconds(limit / 3), [] { sd_notify(0, "WATCHDOG=1"); }));
  return watches;
}

absl::StatusOr<std::unique_ptr<api::PageServer>> StartMetrics(runtime::EventLoop& loop,
                                                              core::Daemon& daemon) {
  if (daemon.settings().metrics.empty()) return nullptr;
  return api::StartMetricsServer(
      daemon.settings().metrics, [&]() -> std::optional<runtime::Readings> {
        const auto promise = std::make_shared<std::promise<runtime::Readings>>();
        std::future<runtime::Readings> future = promise->get_future();
        loop.Post([promise, &daemon] { promise->set_value(daemon.TakeReadings()); });
        if (future.wait_for(5s) != std::future_status::ready) return std::nullopt;
        return future.get();
      });
}

absl::Status ServeOn(runtime::Listeners& listeners, const runtime::SettingSources& sources,
                     const runtime::Settings& settings) {
  ASSIGN_OR_RETURN(capture::CaptureStore store, capture::CaptureStore::Open(settings.state_dir));
  RETURN_IF_ERROR(flight::PrepareSnapshotDir(settings.flight.snapshot_dir));
  RETURN_IF_ERROR(ship::CheckDestination(settings.ship));
  runtime::EventLoop loop;
  core::Daemon daemon(loop, listeners.agents(), std::move(store), settings);
  ASSIGN_OR_RETURN(const auto server, api::RpcServer::Start(listeners.control(), loop, daemon));
  ASSIGN_OR_RETURN(const auto metrics, StartMetrics(loop, daemon));
  const Watches watches = settings.is_private
                              ? FollowTracectl(loop, daemon)
                              : FollowServiceManager(sources, loop, daemon, *server);
  const auto repairing = loop.Every(kRepairPeriod, [&] { listeners.Repair(); });
  spdlog::info("tracerd {} is listening {} and keeps traces in {}", TRACERD_VERSION,
               listeners.are_all_passed() ? "on systemd's sockets" : "in " + settings.runtime_dir,
               settings.state_dir);
  settings.is_private ? WriteAll(STDOUT_FILENO, "\n") : sd_notify(0, "READY=1");
  loop.Run();
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(const runtime::SettingSources& sources, const runtime::Settings& settings) {
  umask(0077);  // the traces are this user's alone
  RaiseDescriptorLimit();
  KeepFreedBlocks();
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGHUP}) std::signal(signal, SIG_IGN);
  runtime::StartLogging();
  runtime::SetLogLevel(settings.log_level);
  probes::nvml::MeterActivity(!settings.skips_gpu_activity);
  ASSIGN_OR_RETURN(const auto listeners, runtime::Listeners::Open(settings));
  absl::Status status = ServeOn(*listeners, sources, settings);
  listeners->Remove();
  return status;
}

}  // namespace tracerd
