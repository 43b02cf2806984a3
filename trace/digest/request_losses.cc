#include "trace/digest/request_losses.h"

#include "base/statistics.h"

namespace tracerd::digest {
namespace {

using explain::Fault;

// Load and large inputs are a server's work.
std::optional<job::Cause> CauseOf(Fault fault) {
  switch (fault) {
    case Fault::kLine:
    case Fault::kIdleQueue:
      return job::Cause::kPython;
    case Fault::kGarbageCollection:
      return job::Cause::kGarbageCollection;
    case Fault::kCompile:
      return job::Cause::kCompile;
    case Fault::kMachine:
      return job::Cause::kCoreWait;
    default:
      return std::nullopt;
  }
}

// For each interval, the integral of one over the number that are open.
std::vector<double> SharesOf(std::span<const model::Interval> intervals) {
  std::vector<std::tuple<int64_t, bool, size_t>> edges;  // its time, and whether it is an end
  for (size_t i = 0; i < intervals.size(); ++i) {
    edges.emplace_back(intervals[i].start, false, i);
    edges.emplace_back(intervals[i].end, true, i);
  }
  std::ranges::sort(edges);
  std::vector<double> shares(intervals.size());
  double integral = 0;
  int64_t open = 0;
  int64_t last = 0;
  for (const auto& [time, is_end, index] : edges) {
    if (open != 0) integral += Ratio(time - last, open);
    last = time;
    open += is_end ? -1 : 1;
    shares[index] += is_end ? integral : -integral;
  }
  return shares;
}

}  // namespace

void AddRequests(const job::Server& server, const explain::Roots& roots, Digest& digest) {
  std::vector<const job::ServedRequest*> requests;
  std::vector<model::Interval> intervals;
  for (const job::ServedRequest& request : server.requests) {
    const model::Interval within{std::max(request.start, digest.start),
                                 std::min(request.end, digest.end)};
    if (server.processes[request.process].index != digest.process || within.length() <= 0) continue;
    requests.push_back(&request);
    intervals.push_back(within);
    digest.steps += request.end <= digest.end && !request.is_unfinished() ? 1 : 0;
  }
  const std::vector<double> shares = SharesOf(intervals);
  std::vector<double> times(roots.all().size());
  for (size_t i = 0; i < requests.size(); ++i) {
    for (const job::Part& part : requests[i]->parts)
      times[roots.IndexOf(part)] += shares[i] * Ratio(part.time, requests[i]->length());
  }
  for (size_t i = 0; i < times.size(); ++i) {
    const explain::Root& root = roots.all()[i];
    const auto time = static_cast<int64_t>(times[i]);
    if (const std::optional<job::Cause> cause = CauseOf(root.fault)) {
      digest.losses.push_back({*cause, root.place, time});
    } else {
      digest.work += time;
    }
  }
}

}  // namespace tracerd::digest
