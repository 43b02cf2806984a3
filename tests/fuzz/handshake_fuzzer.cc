// Any messages, with any descriptors, in either direction on the agent socket, and any geometry.
#include <fcntl.h>

#include "agent/core/daemon_socket.h"
#include "agent/core/schedule.h"
#include "tests/fuzz/daemon_rig.h"
#include "tests/fuzz/fuzz_target.h"

namespace tracerd::fuzz {
namespace {

enum Action : uint8_t {
  kHello,
  kBytes,
  kReconnect,
  kTick,
  kSchedule,
  kRunVariable,
  kGeometry,
  kActions
};
enum Attachment : uint8_t { kRegion, kMemory, kUnsealed, kEmpty, kBlank, kSocket, kAttachments };
constexpr int kMostActions = 24;

UniqueFd Sealed(size_t size) {
  UniqueFd file = MemoryFile("");
  REQUIRE(ftruncate(file.get(), size) == 0);
  REQUIRE(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
  return file;
}

int DescriptorFor(int attachment) {
  static const TestRegion region;
  static const std::array<UniqueFd, kAttachments> files = {
      UniqueFd(dup(region.memfd.get())),
      UniqueFd(open("/proc/self/mem", O_RDONLY | O_CLOEXEC)),
      MemoryFile("text"),
      Sealed(0),
      Sealed(sizeof(abi::Region)),
      UniqueFd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0))};
  return files[attachment].get();
}

int OpenDescriptors() {
  int count = 0;
  for (int fd = 0; fd < 64; ++fd) count += fcntl(fd, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

// A valid message with one stretch overwritten, and perhaps of the wrong length.
std::string Spoil(std::string message, Input& input) {
  const size_t at = input.Take<uint16_t>() % message.size();
  const std::string_view bytes = input.TakeBytes(input.Take());
  bytes.copy(&message[at], message.size() - at);
  message.resize(message.size() + input.Take<int8_t>());
  return message;
}

void SendToDaemon(int socket, const std::string& message, Input& input) {
  std::vector<int> descriptors(input.Take() % 5);
  for (int& fd : descriptors) fd = DescriptorFor(input.Take() % kAttachments);
  SendWithDescriptors(socket, message, descriptors);
}

// The header claims that all is in use, so the daemon reads each part to its end.
void SendGeometry(int socket, Input& input) {
  const TestRegion region;
  abi::Header& header = region.memory->header;
  header.geometry = input.Take<abi::Geometry>();
  header.rings_used = header.dictionary_words = UINT32_MAX;
  header.version.minor = input.Take();
  region.memory->rings[0].head = abi::kChunkWords + 2;
  region.memory->rings[0].tail = abi::PackTail(0, input.Take<uint16_t>());
  region.memory->rings[0].state = abi::RingState::kRetired;
  abi::Hello hello = PlainHello();
  hello.version = header.version;
  SendWithDescriptors(socket, Pack(hello), {region.memfd.get()});
}

void SendToAgent(agent::Schedule& schedule, Input& input) {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  abi::Schedule message{.serial = 1, .count = input.Take()};
  for (abi::Window& window : message.windows) window = {.capture = 1U + input.Take(), .sources = 1};
  SendWithDescriptors(UniqueFd(ends[0]).get(), Spoil(Pack(message), input), {});
  agent::GuestFd socket(ends[1]);
  if (agent::ReceiveSchedule(socket, message)) {
    schedule.Update({message.windows.data(), message.count}, StepRule::kOptimizer, 1);
    schedule.OnStep(StepRule::kOptimizer, StepRule::kOptimizer, 2);
    abi::Header header{};
    schedule.PublishTo(header);
  }
  socket.Close();
}

void CheckRunVariable(const std::string& text) {
  const std::string once = abi::FormatRun(abi::ParseRun(text.c_str()));
  REQUIRE(abi::FormatRun(abi::ParseRun(once.c_str())) == once);
}

void Converse(Input input) {
  DaemonRig daemon(kSourceSpans);
  agent::Schedule schedule;
  std::array<UniqueFd, 2> agents = {DaemonRig::Connect(), DaemonRig::Connect()};
  for (int i = 0; i < kMostActions && !input.empty(); ++i) {
    const uint8_t choice = input.Take();
    UniqueFd& agent = agents[choice / kActions % agents.size()];
    switch (choice % kActions) {
      case kHello:
        SendToDaemon(agent.get(), Spoil(Pack(PlainHello()), input), input);
        break;
      case kBytes:
        SendToDaemon(agent.get(), std::string(input.TakeBytes(input.Take())), input);
        break;
      case kReconnect:
        agent = DaemonRig::Connect();
        break;
      case kTick:
        daemon.Tick();
        break;
      case kSchedule:
        SendToAgent(schedule, input);
        break;
      case kGeometry:
        SendGeometry(agent.get(), input);
        break;
      default:
        CheckRunVariable(std::string(input.TakeBytes(input.Take())));
    }
  }
  // Whatever they said, they are forgotten once they have gone, and an honest agent is served.
  agents = {};
  for (int i = 0; i < 2; ++i) daemon.Tick();
  REQUIRE(daemon.attached() == 0);
  const UniqueFd honest = DaemonRig::Connect();
  SendWithDescriptors(honest.get(), Pack(PlainHello()), {DescriptorFor(kRegion)});
  daemon.Tick();
  REQUIRE(daemon.attached() == 1);
  daemon.Finish();
}

}  // namespace

void FuzzOne(Input input) {
  [[maybe_unused]] static const bool has_opened_its_own_files = (Converse(Input("")), true);
  const int before = OpenDescriptors();
  Converse(input);
  REQUIRE(OpenDescriptors() == before);
}

std::vector<std::string> Seeds() {
  const auto spoil = [](size_t at, const std::string& bytes, int8_t growth = 0) {
    return Pack(static_cast<uint16_t>(at), static_cast<uint8_t>(bytes.size())) + bytes +
           Pack(growth);
  };
  constexpr auto kSinceFirstHello =
      static_cast<int8_t>(sizeof(abi::Hello) - offsetof(abi::Hello, size));
  abi::Geometry small = abi::kGeometry;
  small.rings.count = small.dictionary.count = small.chunks.count = 8;
  const std::string with_region = Pack(uint8_t{2}, kRegion, kMemory, kTick);
  const std::string applied = Pack(kBytes, uint8_t{sizeof(abi::Applied)}, abi::Applied{1}, '\0');
  return {Pack(kHello) + spoil(offsetof(abi::Hello, job), "job") + with_region + applied,
          Pack(kHello) + spoil(offsetof(abi::Hello, epoch_offset_ns), "12345678") + with_region,
          Pack(kHello) + spoil(offsetof(abi::Hello, version), "?") + with_region + Pack(kReconnect),
          Pack(kHello) +
              spoil(offsetof(abi::Hello, version), Pack(abi::Version{3, 0}), -kSinceFirstHello) +
              with_region,
          Pack(kHello) +
              spoil(offsetof(abi::Hello, size), Pack(uint32_t{sizeof(abi::Hello) + 8}), 8) +
              with_region,
          Pack(kGeometry, small, uint8_t{2}, uint16_t{7}, kTick),
          Pack(kSchedule, uint8_t{1}) + std::string(abi::kMaxWindows, 1) +
              spoil(offsetof(abi::Schedule, size), Pack(uint32_t{sizeof(abi::Schedule) + 8}), 8),
          Pack(kSchedule, uint8_t{2}) + std::string(abi::kMaxWindows, 1) + spoil(24, "\1"),
          Pack(kRunVariable, uint8_t{12}) + "5:3:1:2:step"};
}

}  // namespace tracerd::fuzz
