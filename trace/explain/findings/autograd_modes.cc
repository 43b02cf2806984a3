// Settings that make autograd do more: anomaly detection, and activation checkpointing.
#include "trace/explain/busy_lines.h"
#include "trace/explain/finders.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

int64_t TimeIn(const job::RankProfile& profile, model::CodeRole role) {
  return SampledTime(profile, [&](const analysis::Sample& sample) {
    return profile.reader->stacks()[sample.stack].Has(role);
  });
}

Finding About(const job::RankProfile& profile, int64_t cost) {
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kOp));
  finding.cost = cost;
  finding.is_of_one_line = true;
  finding.each = cost / static_cast<int64_t>(finding.count);
  return finding;
}

}  // namespace

void FindAnomalyMode(const job::RankProfile& profile, Findings& findings) {
  const int64_t tracebacks = TimeIn(profile, model::CodeRole::kAnomalyDetection);
  if (!profile.Matters(tracebacks, kNotableShare / 2)) return;
  const auto detailed = std::ranges::count_if(profile.steps, &job::Step::is_detailed);
  const int64_t checks = profile.nan_check_time / std::max<int64_t>(detailed, 1) *
                         static_cast<int64_t>(profile.judged_steps);
  Finding& finding =
      findings.emplace_back(About(profile, std::min(tracebacks + checks, profile.judged_time)));
  finding.place = FindInSource(profile.reader->trace(), "detect_anomaly");
  finding.text = fmt::format("autograd's anomaly detection is on, and takes {}{}",
                             PerStep(profile, finding.cost), Clause("set at", finding.place));
  finding.evidence.push_back(fmt::format(
      "{} goes to a traceback for each forward op, and {} to checking gradients for NaN",
      PerStep(profile, tracebacks), PerStep(profile, checks)));
  finding.advice = "remove torch.autograd.set_detect_anomaly(True), or detect_anomaly=True";
}

void FindRecomputation(const job::RankProfile& profile, Findings& findings) {
  const job::Stacks& stacks = profile.reader->stacks();
  const int64_t time = SampledTime(
      profile, [&](const analysis::Sample& sample) { return stacks[sample.stack].recomputes; });
  if (profile.gpu || !profile.Matters(time, kLargeShare)) return;
  Finding& finding = findings.emplace_back(About(profile, time));
  const auto samples = OwnSamples(profile);
  for (const analysis::Sample& sample : *samples) {
    if (!finding.place.empty() || stacks[sample.stack].recomputes) continue;
    for (model::FrameId id = sample.stack;
         stacks[id].Has(model::CodeRole::kActivationCheckpoint);) {
      id = profile.reader->trace().frames()[id].caller;
      finding.place = profile.reader->PlaceOf(stacks.LineOf(id));
    }
  }
  finding.text = fmt::format("activation checkpointing computes the forward pass again, for {}{}",
                             PerStep(profile, time), Clause("called at", finding.place));
  finding.doubt = "it saves memory, which the job may need";
  finding.advice = "if the activations fit in memory, checkpoint fewer blocks, or none";
}

}  // namespace tracerd::explain
