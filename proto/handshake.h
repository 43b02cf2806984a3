// How an agent finds the daemon, and what the two say on the agent socket (SOCK_SEQPACKET).
//
//   agent:  Hello, with the memfd and, if it can, its /proc/self/mem
//   daemon: Schedule, at once and whenever the set of captures that want this process changes
//   agent:  Applied, once the schedule is in force and buffered device records are in a ring. If
//           CUPTI is slow to start, the windows that want it open later.
//
// The daemon refuses an agent by closing the socket. When the socket closes, the agent stops
// recording and looks for a daemon again.
//
// Each message may grow at its end. Its reader drops the bytes that it does not know, and keeps the
// default of each field that was not sent.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "proto/shm_abi.h"
#include "proto/views.h"

namespace tracerd::abi {

inline constexpr const char* kRuntimeDirVariable = "TRACERD_RUNTIME_DIR";
// Set by `tracectl run`, so that a process records from its first instruction: see FormatRun.
inline constexpr const char* kRunVariable = "TRACERD_RUN";
inline constexpr const char* kSystemRuntimeDir = "/run/tracerd";
inline constexpr int kDefaultPort = 7461;
inline constexpr const char* kAgentSocket = "/agent.sock";
inline constexpr const char* kControlSocket = "/control.sock";

// Not under XDG_RUNTIME_DIR: batch jobs often lack it, and would miss their user's daemon.
inline std::string UserRuntimeDir() { return "/tmp/tracerd-" + std::to_string(geteuid()); }

// While `tracectl attach` wants a process, this is a link to its daemon's runtime directory. `pid`
// is as the process sees it.
inline std::string InvitationFor(int64_t pid) {
  return "/tmp/tracerd-attach-" + std::to_string(pid);
}

// Where to look for a daemon, in order.
inline std::vector<std::string> RuntimeDirCandidates() {
  const char* chosen = std::getenv(kRuntimeDirVariable);
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  return {UserRuntimeDir(), kSystemRuntimeDir};
}

// gRPC's name for the control socket. It is a URI, in which these characters are special.
inline std::string ControlAddress(const std::string& runtime_dir) {
  std::string address = "unix:";
  for (const char c : runtime_dir + kControlSocket) {
    if (c == '/' && address.back() == '/') continue;
    address += c == '%' ? "%25" : c == '?' ? "%3F" : c == '#' ? "%23" : std::string(1, c);
  }
  return address;
}

// Anyone can make a directory in /tmp, so a daemon found there must be our user's or root's.
inline bool IsTrustedDaemon(const std::string& runtime_dir, int socket) {
  if (!runtime_dir.starts_with("/tmp/")) return true;
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == 0 || peer.uid == geteuid());
}

// Text in a message is cut to fit and need not end in a zero.
template <size_t kSize>
void SetText(std::array<char, kSize>& field, std::string_view text) {
  field.fill('\0');
  text.copy(field.data(), kSize);
}

template <size_t kSize>
std::string_view TextOf(const std::array<char, kSize>& field) {
  const std::string_view all(field.data(), kSize);
  return all.substr(0, all.find('\0'));
}

// Even another major version keeps the fields before `size`, so that a daemon can say whom it
// refused.
struct Hello {
  uint32_t magic = kMagic;
  Version version = kAbiVersion;
  int32_t pid = 0;  // as the process sees it
  int32_t parent_pid = 0;
  int32_t rank = -1;
  int32_t world_size = -1;
  uint64_t run = 0;             // the capture named in kRunVariable
  int64_t epoch_offset_ns = 0;  // differs from the daemon's inside a time namespace
  std::array<char, 128> job{};
  std::array<char, 1024> command{};
  std::array<char, 128> pod{};
  uint32_t size = sizeof(Hello);  // since 3.1
  uint32_t unused = 0;
  // Since 3.4, and only in a pod. They stay out of `job`, so that older daemons keep their ids.
  std::array<char, 64> pod_namespace{};
  std::array<char, 128> master{};  // torchrun's, if nothing has named the job
};

// One capture's wish. The agent opens and closes it at step boundaries by itself. It cannot grow:
// to say more of each window, append an array to Schedule.
struct Window {
  uint64_t capture = 0;
  SourceSet sources = 0;  // 0: the capture has not begun
  uint32_t open_now = 0;  // for a worker with no steps of its own, whose parent's window opened
  uint64_t skip_steps = 0;
  uint64_t steps = 0;  // 0: no limit
  std::array<char, 256> step_on{};
  uint64_t first_step = 0;  // unless 0, it opens when the job has taken so many steps in all
};

// Captures have odd numbers. The flight recorder's windows have this one and the even ones after
// it.
inline constexpr uint64_t kFlightWindow = 2;

struct Schedule {
  uint32_t serial = 0;
  uint32_t count = 0;
  std::array<Window, kMaxWindows> windows{};
  // Since 3.1. They follow the windows because an agent of 3.0 reads only that far.
  Version version = kAbiVersion;  // the daemon's
  uint32_t size = sizeof(Schedule);
  // How many the daemon has found in this process. At each, the agent takes CUPTI's buffers by
  // force.
  uint32_t hangs = 0;
  // Since 3.3. Whenever it changes, the agent lists asyncio's tasks before it answers.
  uint32_t task_lists = 0;
};

// Whether a Hello or a Schedule that came as `received` bytes is as long as it says.
template <typename Message>
bool IsWhole(const Message& message, size_t received) {
  return received >= offsetof(Message, size) + sizeof(message.size) && received == message.size;
}

struct Applied {
  uint32_t serial = 0;
};

// "capture:sources:skip_steps:steps:step_on", in decimal.
inline std::string FormatRun(const Window& window) {
  std::string text;
  for (uint64_t n : {window.capture, uint64_t{window.sources}, window.skip_steps, window.steps}) {
    text += std::to_string(n) + ':';
  }
  return text.append(TextOf(window.step_on));
}

// A window with capture 0 if `text` is null or malformed.
inline Window ParseRun(const char* text) {
  if (text == nullptr) return {};
  std::array<uint64_t, 4> numbers{};
  for (uint64_t& number : numbers) {
    char* end = nullptr;
    number = std::strtoull(text, &end, 10);
    if (end == text || *end != ':') return {};
    text = end + 1;
  }
  Window window{
      .capture = numbers[0],
      .sources = static_cast<SourceSet>(numbers[1] & (kAllSources | kAllSkips | kSkipViews)),
      .skip_steps = numbers[2],
      .steps = numbers[3]};
  SetText(window.step_on, text);
  return window;
}

static_assert(offsetof(Hello, size) == 1320 && sizeof(Window) == 296);

}  // namespace tracerd::abi
