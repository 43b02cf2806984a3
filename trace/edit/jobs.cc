#include "trace/edit/jobs.h"

#include <algorithm>
#include <set>

namespace tracerd::edit {
namespace {

// What a trace, or a job's traces so far, say of whose they are.
struct Members {
  std::set<std::string> ids;
  std::set<std::pair<std::string, int64_t>> processes;  // by host and pid
  std::set<int32_t> ranks;
  std::set<int32_t> world_sizes;
  model::Interval time;
  // Another tool's, which may have too little in it to tell.
  bool is_foreign = false;
  bool is_dump = false;

  void Add(const Members& more) {
    ids.insert(more.ids.begin(), more.ids.end());
    processes.insert(more.processes.begin(), more.processes.end());
    ranks.insert(more.ranks.begin(), more.ranks.end());
    world_sizes.insert(more.world_sizes.begin(), more.world_sizes.end());
    time = {std::min(time.start, more.time.start), std::max(time.end, more.time.end)};
  }
};

Members MembersOf(const store::Trace& trace) {
  Members members;
  members.time = {trace.info().start, trace.info().end};
  members.is_foreign = static_cast<bool>(trace.info().imported);
  members.is_dump = trace.info().is_dump;
  for (const model::Process& process : trace.processes()) {
    if (!process.job.empty()) members.ids.insert(process.job);
    members.processes.emplace(trace.HostOf(process), process.pid);
    if (process.rank) members.ranks.insert(*process.rank);
    if (process.world_size) members.world_sizes.insert(*process.world_size);
  }
  return members;
}

template <typename Set>
bool Meet(const Set& few, const Set& many) {
  return std::ranges::any_of(few, [&](const auto& each) { return many.contains(each); });
}

enum class Kinship : uint8_t { kNone, kPossible, kSimultaneous, kCertain };

Kinship KinshipOf(const Members& trace, const Members& job) {
  if (!trace.ids.empty() && !job.ids.empty())
    return Meet(trace.ids, job.ids) ? Kinship::kCertain : Kinship::kNone;
  if (Meet(trace.processes, job.processes)) return Kinship::kCertain;
  const bool has_room =
      !Meet(trace.ranks, job.ranks) && (trace.world_sizes.empty() || job.world_sizes.empty() ||
                                        Meet(trace.world_sizes, job.world_sizes));
  const bool are_ranks = !trace.ranks.empty() && !job.ranks.empty();
  // A dump is taken of ranks that may have traces as well.
  if (!trace.is_dump && !job.is_dump &&
      !(has_room && (are_ranks || (trace.is_foreign && job.is_foreign))))
    return Kinship::kNone;
  return trace.time.start <= job.time.end && job.time.start <= trace.time.end
             ? Kinship::kSimultaneous
             : Kinship::kPossible;
}

}  // namespace

std::vector<JobTraces> SplitByJob(std::vector<store::Trace> traces) {
  std::vector<JobTraces> jobs;
  std::vector<Members> known;
  for (store::Trace& trace : traces) {
    const Members members = MembersOf(trace);
    const auto kinship = [&](const Members& job) { return KinshipOf(members, job); };
    auto closest = std::ranges::max_element(known, {}, kinship);
    if (closest == known.end() || kinship(*closest) == Kinship::kNone) {
      closest = known.insert(known.end(), members);
      jobs.emplace_back();
    }
    closest->Add(members);
    JobTraces& job = jobs[closest - known.begin()];
    job.id = closest->ids.size() == 1 ? *closest->ids.begin() : "";
    job.traces.push_back(std::move(trace));
  }
  return jobs;
}

}  // namespace tracerd::edit
