#include "trace/job/ranks/read_job.h"

#include <mutex>

#include "trace/job/ledger.h"
#include "trace/job/ranks/collective_matching.h"
#include "trace/job/ranks/digest.h"
#include "trace/job/ranks/lateness.h"
#include "trace/job/serving/server.h"
#include "trace/job/survey.h"
#include "trace/store/read_ahead.h"

namespace tracerd::job {
namespace {

constexpr size_t kMostRanksInFull = 64;

bool HasManyRanks(std::span<const store::Trace> traces) {
  size_t ranks = 0;
  for (const store::Trace& trace : traces) {
    ranks += std::ranges::count_if(trace.processes(), [](const model::Process& process) {
      return process.rank && process.worker.empty();
    });
  }
  return ranks > kMostRanksInFull;
}

// False if there are few after all, or if the ranks have no steps to compare.
bool ReadChosenRanks(std::deque<Reader>& readers, const ForEach& for_each, Job& job) {
  job.digests = Digest(readers, for_each);
  if (job.digests.size() <= kMostRanksInFull ||
      !std::ranges::all_of(job.digests, &RankProfile::has_steps)) {
    job.digests.clear();
    return false;
  }
  job.collectives = MatchCollectives(job.digests);
  for (const size_t chosen : ChooseRanks(job.digests, CompareRanks(job.digests))) {
    const RankProfile& digest = job.digests[chosen];
    RankProfile& profile = job.profiles.emplace_back(Survey(*digest.reader, digest.process));
    profile.collectives = digest.collectives;
    digest.reader->correlator().Forget();
  }
  return true;
}

// A trace can be read by only one thread at a time.
void KeepAllAccounts(Job& job, const Progress& progress, const ForEach& for_each) {
  std::map<const Reader*, std::vector<RankProfile*>> by_reader;
  for (RankProfile& profile : job.profiles) by_reader[profile.reader].push_back(&profile);
  std::vector<std::vector<RankProfile*>> tasks;
  tasks.reserve(by_reader.size());
  for (auto& [reader, profiles] : by_reader) tasks.push_back(std::move(profiles));
  std::mutex lock;
  size_t done = 0;
  for_each(tasks.size(), [&](size_t task) {
    for (RankProfile* profile : tasks[task]) {
      if (const std::lock_guard held(lock); progress)
        progress(job.profiles.size() + done++, 2 * job.profiles.size());
      store::WithReadAhead(profile->reader->trace(), tasks.size() == 1 ? for_each : OneByOne,
                           [&] { KeepAccounts(*profile); });
    }
  });
}

}  // namespace

Job ReadJob(std::span<store::Trace> traces, std::deque<Reader>& readers, const Progress& progress,
            const ForEach& for_each) {
  Job job;
  for (store::Trace& trace : traces) {
    job.traces.push_back(&trace);
    readers.emplace_back(trace);
    if (job.trigger.empty()) job.trigger = trace.info().trigger;
  }
  if (!HasManyRanks(traces) || !ReadChosenRanks(readers, for_each, job)) {
    job.profiles = FindRanks(readers, for_each);
    job.collectives = MatchCollectives(job.profiles);
  }
  KeepAllAccounts(job, progress, for_each);
  Server server = ReadServer(readers, job.profiles, SpanRequests::kOnlyInTasks);
  if (IsServer(server, job.profiles)) job.server = std::make_shared<Server>(std::move(server));
  return job;
}

}  // namespace tracerd::job
