#include "tests/fuzz/daemon_rig.h"

#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "agent/core/region.h"
#include "proto/clock.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/trace_checks.h"
#include "trace/store/trace_writer.h"

namespace tracerd::fuzz {
namespace {

constexpr uint64_t kCapture = 1;

std::string SocketPath() { return ScratchDirectory() + abi::kAgentSocket; }

agents::AgentServer MakeServer(runtime::EventLoop& loop, agents::AgentServer::Callbacks callbacks) {
  static const auto listeners = [] {
    runtime::Settings settings;
    settings.runtime_dir = ScratchDirectory();
    return runtime::Listeners::Open(settings).value();
  }();
  static const runtime::Limits no_limits;
  spdlog::set_level(spdlog::level::off);
  return {loop, listeners->agents(), no_limits, std::move(callbacks)};
}

}  // namespace

TestRegion::TestRegion() {
  const agent::SharedRegion shared = agent::CreateRegion();
  REQUIRE(shared.region != nullptr);
  memfd = UniqueFd(shared.memfd.Get());
  memory = {shared.region, [](abi::Region* mapped) { munmap(mapped, sizeof(*mapped)); }};
  memory->header.windows[0].opened = 1;
  memory->header.windows[0].capture = kCapture;
}

abi::Hello PlainHello() {
  abi::Hello hello;
  hello.pid = getpid();
  hello.epoch_offset_ns = abi::MeasureEpochOffsetNs();
  return hello;
}

void SendWithDescriptors(int socket, std::string_view message,
                         const std::vector<int>& descriptors) {
  const size_t bytes = descriptors.size() * sizeof(int);
  std::vector<cmsghdr> control(2 + descriptors.size());
  iovec body{const_cast<char*>(message.data()), message.size()};
  msghdr whole{nullptr, 0, &body, 1, control.data(), bytes != 0 ? CMSG_SPACE(bytes) : 0, 0};
  control[0] = {CMSG_LEN(bytes), SOL_SOCKET, SCM_RIGHTS};
  if (bytes != 0) std::memcpy(CMSG_DATA(control.data()), descriptors.data(), bytes);
  sendmsg(socket, &whole, MSG_DONTWAIT | MSG_NOSIGNAL);
}

DaemonRig::DaemonRig(SourceSet sources)
    : sources_(sources),
      server_(MakeServer(loop_, {.on_attached =
                                     [this](agents::TracedProcess& process) {
                                       recordings_.emplace_back(
                                           process,
                                           abi::Window{.capture = kCapture, .sources = sources_},
                                           trace_, clock_, clock_.epoch_offset(), 0);
                                     },
                                 .on_applied = [] {},
                                 .on_gone =
                                     [this](agents::TracedProcess& process) {
                                       process.Drain(clock_);
                                       process.recordings().front()->Finish();
                                       recordings_.remove_if([&](const agents::Recording& each) {
                                         return &each.process() == &process;
                                       });
                                     }})) {
  // Two samples take a millisecond, so they are taken once.
  static const decode::HostClock first = [] {
    decode::HostClock clock;
    clock.Update();
    return clock;
  }();
  clock_ = first;
  trace_.EditInfo().start = 1;
}

UniqueFd DaemonRig::Connect() {
  sockaddr_un address{AF_UNIX, {}};
  SocketPath().copy(address.sun_path, sizeof(address.sun_path) - 1);
  UniqueFd agent(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  REQUIRE(connect(agent.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0);
  return agent;
}

void DaemonRig::Tick() {
  server_.CatchUp();
  for (agents::TracedProcess* process : server_.processes()) {
    process->Drain(clock_);
    process->SendScheduleIfStale();
  }
}

void DaemonRig::Flush() {
  for (agents::Recording& recording : recordings_) recording.Flush();
}

void DaemonRig::Finish() {
  Tick();
  for (agents::Recording& recording : recordings_) recording.Finish();
  recordings_.clear();
  UniqueFd file = MemoryFile("");
  store::TraceWriter writer(file.get());
  REQUIRE(writer.Write(trace_.TakeBatch()).ok() && writer.Finish().ok());
  absl::StatusOr<store::Trace> trace = store::Trace::Open(std::move(file), "fuzz");
  REQUIRE(trace.ok());
  RequireSound(*trace);
}

}  // namespace tracerd::fuzz
