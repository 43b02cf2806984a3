#include "daemon/capture/admission.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "daemon/agents/job_id.h"
#include "proto/clock.h"
#include "proto/handshake.h"

namespace tracerd::capture {
namespace {

constexpr uint64_t kSmallestMaxBytes = uint64_t{128} << 10;
constexpr uint64_t kLongestWindow = uint64_t{1} << 50;  // in steps or microseconds
constexpr uint32_t kMaxSampleRateHz = 1000;
constexpr size_t kMaxKeyBytes = 128;
constexpr size_t kFlightWindows = 2;

absl::Status CheckAgainst(const char* what, uint64_t wanted, const char* setting, uint64_t limit) {
  if (limit == 0 || wanted <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the {} may be {} at most, which is the daemon's {}.", what,
                  FormatDuration(static_cast<int64_t>(limit) * 1000), setting));
}

absl::Status CheckBeginning(v1::StartCaptureRequest& request) {
  if (request.start_at_us() != 0) {
    if (request.delay_us() != 0)
      return absl::InvalidArgumentError("give a delay or a time to start at, not both.");
    const int64_t now = abi::ReadClockNs(CLOCK_REALTIME) / 1000;
    request.set_delay_us(std::max(request.start_at_us(), now) - now);
  }
  if (request.first_step() != 0 &&
      (request.skip_steps() != 0 || !request.step_on().empty() || request.selector().run())) {
    return absl::InvalidArgumentError(
        "a first step cannot go with skipped steps, a name to count steps on, or `run`. Use "
        "--skip-steps alone for those.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKey(const std::string& key) {
  if (key.size() <= kMaxKeyBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("a key may be {} bytes long at most.", kMaxKeyBytes));
}

absl::Status CheckRequest(v1::StartCaptureRequest& request, const runtime::Limits& limits) {
  RETURN_IF_ERROR(CheckKey(request.key()));
  RETURN_IF_ERROR(CheckBeginning(request));
  if (std::ranges::any_of(request.selector().pids(), [](int32_t pid) { return pid <= 0; }))
    return absl::InvalidArgumentError("a pid must be positive.");
  if (request.selector().job().size() > agents::kMaxJobIdBytes) {
    return absl::InvalidArgumentError(
        "a job's id may be 128 bytes long at most, not counting its namespace.");
  }
  if (request.max_bytes() != 0 && request.max_bytes() < kSmallestMaxBytes) {
    return absl::InvalidArgumentError(
        fmt::format("the size limit must be at least {}.", FormatBytes(kSmallestMaxBytes)));
  }
  if (request.step_on().size() > abi::Window().step_on.size())
    return absl::InvalidArgumentError("the name of a step may be 256 bytes long at most.");
  if (std::max({request.delay_us(), request.duration_us(), request.skip_steps(), request.steps(),
                request.first_step()}) > kLongestWindow) {
    return absl::InvalidArgumentError("the window is too long. Leave it out for no limit.");
  }
  if (request.sample_rate_hz() > kMaxSampleRateHz) {
    return absl::InvalidArgumentError(
        fmt::format("the sample rate may be {} Hz at most.", kMaxSampleRateHz));
  }
  RETURN_IF_ERROR(CheckAgainst("delay", request.delay_us(), "max-wait", limits.max_wait));
  return CheckAgainst("duration", request.duration_us(), "max-duration", limits.max_duration);
}

absl::Status CheckCaptureCount(const runtime::Owner& owner, std::span<const runtime::Owner> running,
                               const runtime::Settings& settings) {
  const auto count = [&](const runtime::Owner& each) -> size_t {
    return std::ranges::count(running, each);
  };
  const uint64_t quota = settings.limits.user_captures;
  if (owner && quota != 0 && count(owner) >= quota) {
    return absl::ResourceExhaustedError(
        fmt::format("uid {} has {} running, which is the daemon's user-captures. End one with "
                    "`tracectl stop ID`.",
                    *owner, Plural(quota, "capture")));
  }
  // A process has a window for each capture that may include it: its user's, and the operators'.
  size_t of_one_user = 0;
  for (const runtime::Owner& each : running) {
    if (each && (!owner || each == owner)) of_one_user = std::max(of_one_user, count(each));
  }
  const size_t windows = of_one_user + count(std::nullopt);
  if (windows + (settings.flight.is_on ? kFlightWindows : 0) < abi::kMaxWindows)
    return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "{} captures are running, which is the limit. End one with `tracectl stop ID`.", windows));
}

absl::StatusOr<uint64_t> RoomOnDisk(const runtime::Owner& owner, uint64_t used, uint64_t promised,
                                    uint64_t min_free, const runtime::Settings& settings) {
  const uint64_t on_disk = FreeBytes(settings.state_dir);
  if (const uint64_t free = on_disk - std::min(on_disk, promised); free < min_free) {
    return absl::ResourceExhaustedError(
        fmt::format("only {} is free in {}, and the daemon leaves {}. Free some space, for example "
                    "with `tracectl rm`.",
                    FormatBytes(free), settings.state_dir, FormatBytes(min_free)));
  }
  const uint64_t quota = settings.limits.user_bytes;
  if (!owner || quota == 0) return UINT64_MAX;
  if (used + kSmallestMaxBytes <= quota) return quota - used;
  return absl::ResourceExhaustedError(
      fmt::format("uid {} stores {} of traces, and the daemon's user-disk is {}. Delete some with "
                  "`tracectl rm`.",
                  *owner, FormatBytes(used), FormatBytes(quota)));
}

}  // namespace tracerd::capture
