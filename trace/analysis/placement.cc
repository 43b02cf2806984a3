#include "trace/analysis/placement.h"

#include <absl/strings/numbers.h>

#include <set>

#include "trace/model/kineto_names.h"

namespace tracerd::analysis {
namespace {

// Above any real pid.
constexpr int64_t kPidStride = 10'000'000;

}  // namespace

std::string Placement::PidOf(const model::Track& track) const {
  // A pid that is a word cannot be moved, and another trace may have it too.
  const bool is_host =
      track.kind == model::TrackKind::kThread || track.kind == model::TrackKind::kCalls;
  if (track.pid.empty() || (is_host && is_among_traces)) return std::to_string(pid);
  if (track.pid == model::kineto::kEmptyPid) return "";
  int32_t device = 0;
  if (device_user == 0 || !absl::SimpleAtoi(track.pid, &device)) return track.pid;
  // Halfway between the pids that processes are moved to.
  return std::to_string(device + static_cast<int64_t>(device_user) * kPidStride + kPidStride / 2);
}

std::vector<std::vector<Placement>> PlaceProcesses(std::span<const store::Trace> traces) {
  std::vector<std::vector<Placement>> all;
  std::set<int64_t> pids;
  uint64_t device_users = 0;
  for (const store::Trace& trace : traces) {
    std::set<uint32_t> uses_device;
    for (const model::Track& track : trace.tracks()) {
      if (track.kind == model::TrackKind::kCalls || track.kind == model::TrackKind::kStream) {
        uses_device.insert(track.process);
      }
    }
    // The processes of one JSON file are apart already, and move together.
    const bool is_one_file = trace.info().imported_keys.contains(model::kineto::kBaseTimeKey);
    const uint64_t first_user = device_users;
    std::vector<Placement>& placements = all.emplace_back();
    for (const model::Process& process : trace.processes()) {
      int64_t pid = process.pid;
      while (!pids.insert(pid).second) pid = (pid % model::kMaxTime) + kPidStride;
      const uint64_t user = uses_device.contains(placements.size()) ? device_users++ : first_user;
      placements.push_back({pid, is_one_file ? first_user : user, traces.size() > 1});
    }
  }
  return all;
}

}  // namespace tracerd::analysis
