#include "trace/job/ranks/digest.h"

#include "trace/analysis/intervals.h"
#include "trace/job/ranks/collective_matching.h"

namespace tracerd::job {
namespace {

RankProfile DigestOf(Reader& reader, uint32_t process) {
  store::Trace& trace = reader.trace();
  analysis::StepFinder steps(trace, process);
  analysis::CollectiveIndexer collectives(trace, reader.correlator());
  for (const size_t index : trace.BlocksOf(process)) {
    const model::TrackKind kind = trace.TrackOf(index).kind;
    if (kind != model::TrackKind::kThread && kind != model::TrackKind::kStream) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    if (kind == model::TrackKind::kThread) steps.AddThread(block);
    collectives.Add(block);
  }
  RankProfile digest;
  digest.reader = &reader;
  digest.process = process;
  digest.pid = trace.processes()[process].pid;
  digest.rank = trace.processes()[process].rank;
  digest.is_digest = true;
  for (const analysis::StepRange& range : steps.Finish().ranges) {
    Step& step = digest.steps.emplace_back();
    static_cast<analysis::StepRange&>(step) = range;
    step.is_left_out = step.is_partial || step.is_start_up;
    digest.judged_steps += step.is_left_out ? 0 : 1;
    digest.judged_time += step.is_left_out ? 0 : step.length();
  }
  digest.has_steps = !digest.steps.empty();
  ListCollectives(reader, collectives.Finish(), digest);
  reader.correlator().Forget();
  return digest;
}

}  // namespace

std::vector<RankProfile> Digest(std::deque<Reader>& readers, const ForEach& for_each) {
  std::vector<std::vector<RankProfile>> by_trace(readers.size());
  for_each(readers.size(), [&](size_t index) {
    const std::vector<model::Process>& processes = readers[index].trace().processes();
    for (uint32_t process = 0; process < processes.size(); ++process) {
      if (!processes[process].rank || !processes[process].worker.empty()) continue;
      RankProfile digest = DigestOf(readers[index], process);
      if (!digest.collectives.empty()) by_trace[index].push_back(std::move(digest));
    }
  });
  std::vector<RankProfile> all;
  for (std::vector<RankProfile>& some : by_trace) std::ranges::move(some, std::back_inserter(all));
  std::ranges::stable_sort(all, {}, &RankProfile::rank);
  return all;
}

std::vector<int64_t> TimeOutsideCollectives(const RankProfile& profile) {
  std::vector<Interval> merged;
  for (const Collective& collective : profile.collectives) {
    if (merged.empty() || merged.back().end < collective.start) merged.push_back(collective);
    merged.back().end = std::max(merged.back().end, collective.end);
  }
  std::vector<int64_t> times;
  times.reserve(profile.steps.size());
  for (const Step& step : profile.steps)
    times.push_back(step.length() - analysis::Overlap(merged, step));
  return times;
}

}  // namespace tracerd::job
