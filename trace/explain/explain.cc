#include "trace/explain/explain.h"

#include <fmt/format.h>

#include <set>

#include "trace/explain/finders.h"
#include "trace/explain/serving/overview.h"
#include "trace/explain/source_text.h"
#include "trace/explain/verdict.h"
#include "trace/explain/wording.h"
#include "trace/job/ranks/read_job.h"

namespace tracerd::explain {
namespace {

// Returns whether too little of its cost is left to report.
bool DeductSharedCost(Finding& finding, int64_t shared, const std::string& to_kind) {
  finding.cost -= shared;
  finding.evidence.push_back(
      fmt::format("{} of it is counted under the {} finding", FormatDuration(shared), to_kind));
  return finding.cost < shared / 4 || !finding.profile->Matters(finding.cost, kNotableShare);
}

// Time that one finding restates is taken from the findings about its cause.
void CountNothingTwice(Findings& findings) {
  std::vector<bool> is_covered(findings.size());
  for (const Finding& restating : findings) {
    std::map<const job::RankProfile*, int64_t> deducted;
    for (size_t i = 0; i < findings.size() && restating.restates; ++i) {
      Finding& other = findings[i];
      if (other.restates || other.profile == nullptr || !restating.Blames(*other.profile)) continue;
      if ((other.causes & restating.causes) == 0 || other.cost == 0) continue;
      // Another line is other time.
      if (other.is_of_one_line && !restating.place.empty() && !other.IsAt(restating.place))
        continue;
      const int64_t shared = std::min(restating.cost - deducted[other.profile], other.cost);
      if (shared <= 0) continue;
      deducted[other.profile] += shared;
      is_covered[i] = DeductSharedCost(other, shared, restating.kind);
    }
  }
  size_t index = 0;
  std::erase_if(findings, [&](const Finding&) { return is_covered[index++]; });
}

// What holds one rank up more than the others is also their wait for it.
void CountNoWaitTwice(Findings& findings) {
  struct Delay {
    int64_t cost = 0;
    int64_t largest = 0;
    std::string kind;  // of the largest
  };
  std::map<const job::RankProfile*, Delay> delays;
  Delay worst;
  for (const Finding& finding : findings) {
    if (finding.profile == nullptr || finding.whole != 0 ||
        (finding.causes & job::kInCollectives) != 0)
      continue;
    Delay& delay = delays[finding.profile];
    delay.cost += finding.cost;
    if (finding.cost > delay.largest) delay = {delay.cost, finding.cost, finding.kind};
    if (delay.cost > worst.cost) worst = delay;
  }
  Findings kept;
  for (Finding& finding : findings) {
    if (finding.profile != nullptr && IsIn(job::Cause::kPeerWait, finding.causes)) {
      const int64_t shared = std::min({finding.cost, finding.profile->causes[job::Cause::kPeerWait],
                                       worst.cost - delays[finding.profile].cost});
      if (shared > 0 && DeductSharedCost(finding, shared, worst.kind)) continue;
    }
    kept.push_back(std::move(finding));
  }
  findings = std::move(kept);
}

// Ranks run side by side, so what several have in common costs the job only once.
void MergeRanks(Findings& findings, size_t profiles) {
  const auto is_alike = [](const Finding& a, const Finding& b) {
    const bool is_one_line = a.is_of_one_line || a.restates || a.grows;
    return a.profile != nullptr && b.profile != nullptr && a.profile != b.profile &&
           a.kind == b.kind && a.causes == b.causes && (!is_one_line || a.place == b.place);
  };
  Findings merged;
  std::vector<std::set<const job::RankProfile*>> found_in;
  for (Finding& finding : findings) {
    size_t same = 0;
    while (same < merged.size() &&
           !(is_alike(merged[same], finding) && found_in[same].insert(finding.profile).second))
      ++same;
    if (same != merged.size()) continue;
    found_in.push_back({finding.profile});
    merged.push_back(std::move(finding));
  }
  for (size_t i = 0; i < merged.size(); ++i) {
    Finding& finding = merged[i];
    if (found_in[i].size() == 1) continue;
    finding.evidence.push_back(
        fmt::format("found in {} of {} processes; the figures are of the worst, {}",
                    found_in[i].size(), profiles,
                    finding.profile->rank ? fmt::format("rank {}", *finding.profile->rank)
                                          : fmt::format("pid {}", finding.profile->pid)));
    if (found_in[i].size() >= profiles) finding.rank = std::nullopt;
    for (const job::RankProfile* each : found_in[i]) {
      if (finding.rank && each->rank) finding.ranks.push_back(*each->rank);
    }
  }
  findings = std::move(merged);
}

// A line of transformers, say, is not one that the user can change.
void NameOwnCallers(Finding& finding) {
  constexpr size_t kMostCallers = 3;
  if (finding.profile == nullptr) return;
  std::vector<std::string> callers;
  for (const job::Place& caller : finding.profile->reader->OwnCallersOf(finding.place))
    callers.push_back(job::FunctionAndPlace(caller));
  if (callers.empty() || callers.size() > kMostCallers) return;
  finding.evidence.push_back(
      fmt::format("your code reaches that line from {}", fmt::join(callers, " and from ")));
}

Findings FindAll(const job::Job& job) {
  Findings findings;
  const bool has_gpu =
      std::ranges::any_of(job.profiles, [](const auto& each) { return each.gpu.has_value(); });
  for (const Finder& finder : kFinders) {
    if (job.server && finder.reach < (has_gpu ? Reach::kGpuServersToo : Reach::kAnyJob)) continue;
    const size_t before = findings.size();
    finder.find(job, findings);
    for (Finding& finding : std::span(findings).subspan(std::min(before, findings.size()))) {
      if (finding.kind.empty()) finding.kind = finder.kind;
      // Its cost is not latency, and cannot be ranked against that.
      if (job.server && finder.reach != Reach::kAnyJob) finding.urgency = Urgency::kMinor;
    }
  }
  CountNothingTwice(findings);
  CountNoWaitTwice(findings);
  for (Finding& finding : findings) {
    const bool is_small = finding.profile != nullptr && !finding.grows &&
                          !finding.profile->Matters(finding.cost, kNotableShare);
    if (finding.urgency == Urgency::kCost && is_small) finding.urgency = Urgency::kMinor;
  }
  std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
    return std::tie(a.urgency, b.cost, b.bytes_per_step) <
           std::tie(b.urgency, a.cost, a.bytes_per_step);
  });
  MergeRanks(findings, job.profiles.size());
  for (Finding& finding : findings) {
    NameOwnCallers(finding);
    finding.source = SourceOf(
        finding.profile != nullptr ? finding.profile->reader->trace() : *job.traces.front(),
        finding.place);
  }
  return findings;
}

// The others wait for it, so its path is the job's.
const job::RankProfile& LeastWaiting(const job::Job& job) {
  return *std::min_element(
      job.profiles.begin(), job.profiles.end(), [](const auto& a, const auto& b) {
        return std::pair(a.causes.Sum(job::kWaitingForPeers), a.causes[job::Cause::kTransfer]) <
               std::pair(b.causes.Sum(job::kWaitingForPeers), b.causes[job::Cause::kTransfer]);
      });
}

const job::Step& TypicalStep(const job::RankProfile& profile) {
  const auto main = std::max_element(
      profile.kinds.begin(), profile.kinds.end(),
      [](const job::StepKind& a, const job::StepKind& b) { return a.time < b.time; });
  const auto distance = [&](const job::Step& step) {
    return std::tuple(step.is_left_out, step.kind != main - profile.kinds.begin(),
                      !step.is_detailed, std::abs(step.length() - main->median));
  };
  return *std::min_element(
      profile.steps.begin(), profile.steps.end(),
      [&](const job::Step& a, const job::Step& b) { return distance(a) < distance(b); });
}

absl::Status AddPath(Explanation& explanation, std::optional<int64_t> number) {
  const job::Job& job = *explanation.job;
  if (job.profiles.empty() && !number) return absl::OkStatus();
  if (job.profiles.empty() || (number && !LeastWaiting(job).has_steps)) {
    return absl::NotFoundError("the trace has no steps. Leave out --path-step.");
  }
  const job::RankProfile& profile = LeastWaiting(job);
  const auto named = std::find_if(profile.steps.begin(), profile.steps.end(),
                                  [&](const job::Step& step) { return step.number == number; });
  if (number && named == profile.steps.end()) {
    return absl::NotFoundError(fmt::format("the trace has no step {}. Choose one from {} to {}.",
                                           *number, profile.steps.front().number,
                                           profile.steps.back().number));
  }
  // The path runs through launches, and the caveats say that they are missing.
  if (profile.gpu && !profile.gpu->has_launches) return absl::OkStatus();
  explanation.path = FindCriticalPath(profile, number ? *named : TypicalStep(profile));
  if (!explanation.path) {
    explanation.notes.emplace_back(
        "there is no critical path, as the step has too many kernels; cut it with --from and --to");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Explanation> Explain(std::span<store::Trace> traces, const ExplainOptions& options) {
  Explanation explanation;
  explanation.readers = std::make_shared<std::deque<job::Reader>>();
  explanation.job = std::make_unique<job::Job>(
      job::ReadJob(traces, *explanation.readers, options.progress, options.for_each));
  job::Job& job = *explanation.job;
  if (!job.profiles.empty())
    job.efficiency = job::MeasureEfficiency(LeastWaiting(job), options.peaks);
  explanation.verdict = Judge(job);
  const bool is_judged = !explanation.verdict.bound.empty();
  if (job.server) explanation.verdict = JudgeServer(*job.server, explanation.verdict);
  explanation.findings = FindAll(job);
  if (!is_judged) {
    std::erase_if(explanation.findings,
                  [](const Finding& each) { return each.profile != nullptr; });
  }
  explanation.notes = ListCaveats(job, explanation.findings, is_judged && !job.server);
  if (job.server) ListServerCaveats(job, explanation.notes);
  if ((is_judged && !job.server) || options.path_step)
    RETURN_IF_ERROR(AddPath(explanation, options.path_step));
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  return explanation;
}

}  // namespace tracerd::explain
