#include "client/fleet/agent_protocol.h"

#include <fmt/format.h>

#include "proto/shm_abi.h"

namespace tracerd::fleet {

absl::Status CheckRecordsOurAgent(const v1::GetStatusResponse& daemon) {
  const abi::Version ours = abi::kAbiVersion;
  std::string theirs = "3.0";  // the one version that does not say
  bool is_newer = false;
  for (const v1::AgentProtocol& protocol : daemon.agent_protocols()) {
    if (protocol.major_version() == ours.major) return absl::OkStatus();
    theirs = fmt::format("{}.{}", protocol.major_version(), protocol.minor_version());
    is_newer = protocol.major_version() > ours.major;
  }
  return absl::FailedPreconditionError(fmt::format(
      "the daemon speaks version {} of the protocol, and refuses this installation's agent, which "
      "speaks {}.{}. Upgrade {}. Until then, only `tracectl run` and tracerd.capture() record with "
      "this agent, on a private daemon.",
      theirs, ours.major, ours.minor, is_newer ? "this installation" : "tracerd on the host"));
}

}  // namespace tracerd::fleet
