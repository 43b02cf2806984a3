#include "trace/job/step_kinds.h"

#include <bit>

#include "base/statistics.h"
#include "base/text.h"
#include "trace/analysis/intervals.h"
#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxKinds = 8;
constexpr size_t kFewestForOutliers = 4;
// A job that has taken this many steps is warm.
constexpr int64_t kLongestWarmUp = 10;
using Tokens = StepTraits::Tokens;

struct Signature {
  bool trains = false;
  bool evaluates = false;
  model::FrameId entry = 0;
  Tokens tokens = Tokens::kUnknown;
  uint64_t spans = 0;

  auto operator<=>(const Signature&) const = default;

  // A step that also saves a checkpoint is the usual kind with an extra, and so can be an outlier.
  bool IsLike(const Signature& other) const {
    const uint64_t common = spans & other.spans;
    return Signature{trains, evaluates, entry, tokens, other.spans} == other &&
           (common == spans || common == other.spans);
  }
};

std::vector<Signature> SignaturesOf(const std::vector<StepTraits>& traits, bool has_all_ops) {
  const auto trains = [&](const StepTraits& step) {
    return step.has_optimizer || (has_all_ops && step.has_backward);
  };
  std::vector<uint32_t> with_gradients;
  std::vector<uint32_t> gradless;
  for (const StepTraits& each : traits) {
    if (!trains(each)) continue;
    with_gradients.push_back(each.arithmetic);
    gradless.push_back(each.gradless_arithmetic);
  }
  const int64_t usual_pass = Median(std::move(with_gradients));
  const int64_t usual_gradless = Median(std::move(gradless));
  // The evidence of an evaluation is much of a forward pass that trains nothing. In a step that
  // also trains, only a trace that shows which ops have gradients can tell.
  const auto evaluates = [&](const StepTraits& step) {
    const int64_t pass = trains(step) || usual_pass != 0 ? usual_pass : usual_gradless;
    const int64_t extra = step.gradless_arithmetic - (trains(step) ? usual_gradless : 0);
    return has_all_ops && pass != 0 && extra * 4 >= pass;
  };
  std::vector<Signature> signatures;
  signatures.reserve(traits.size());
  for (const StepTraits& each : traits) {
    Signature& signature = signatures.emplace_back();
    signature.spans = each.spans;
    signature.trains = trains(each);
    signature.evaluates = each.has_evaluation || evaluates(each);
    if (!has_all_ops || signature.trains) continue;
    signature.entry = each.entry;
    signature.tokens = each.tokens;
  }
  return signatures;
}

std::string NameKind(const RankProfile& profile, const std::vector<Signature>& kinds, size_t index,
                     const std::vector<std::string>& span_names) {
  const Signature& kind = kinds[index];
  uint64_t own_spans = kinds.size() > 1 ? kind.spans : 0;
  for (const Signature& other : kinds) own_spans &= &other != &kind ? ~other.spans : UINT64_MAX;
  // The last to be seen is the innermost.
  std::string span = own_spans != 0 ? span_names[std::bit_width(own_spans) - 1] : "";
  if (kind.trains && kind.evaluates) return "training with evaluation";
  if (kind.trains) return index == 0 || span.empty() ? "training" : "training with " + span;
  if (!span.empty()) return span;
  if (kinds.size() == 1) return "all";
  if (kind.evaluates) return "evaluation";
  if (kind.tokens != Tokens::kUnknown) return kind.tokens == Tokens::kOne ? "decode" : "prefill";
  return kind.entry != 0 ? FunctionAndPlace(profile.reader->PlaceOf(kind.entry)) : "other";
}

void AssignKinds(RankProfile& profile, const std::vector<Signature>& signatures,
                 const std::vector<std::string>& span_names) {
  std::map<Signature, size_t> by_signature;  // first the count, then the kind
  for (size_t i = 0; i < signatures.size(); ++i) {
    if (!profile.steps[i].is_left_out || !profile.steps[i].is_partial)
      ++by_signature[signatures[i]];
  }
  std::vector<std::pair<Signature, size_t>> ranked(by_signature.begin(), by_signature.end());
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  std::vector<Signature> kinds;
  bool has_rest = false;
  for (const auto& entry : ranked) {
    const auto like = std::find_if(kinds.begin(), kinds.end(), [&](const Signature& kind) {
      // Odd spans in a step or two of training do not make a kind.
      Signature signature = entry.first;
      if (signature.trains && entry.second < 3) signature.spans = kind.spans;
      return kind.IsLike(signature);
    });
    const size_t index = by_signature[entry.first] = like - kinds.begin();
    has_rest |= index == kMaxKinds;
    if (index == kinds.size() && index < kMaxKinds) kinds.push_back(entry.first);
  }
  // What a partial step lacks makes no kind of its own.
  for (size_t i = 0; i < signatures.size(); ++i)
    profile.steps[i].kind = by_signature[signatures[i]];
  for (size_t i = 0; i < kinds.size(); ++i) {
    StepKind& kind = profile.kinds.emplace_back();
    kind.name = NameKind(profile, kinds, i, span_names);
    kind.trains = kinds[i].trains;
    kind.evaluates = kinds[i].evaluates;
  }
  if (has_rest) profile.kinds.emplace_back().name = "the rest";
}

void MeasureKinds(RankProfile& profile) {
  std::vector<std::vector<int64_t>> lengths(profile.kinds.size());
  for (const Step& step : profile.steps) {
    if (!step.is_left_out) lengths[step.kind].push_back(step.length());
  }
  profile.judged_steps = 0;
  profile.judged_time = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    StepKind& kind = profile.kinds[i];
    kind.time = 0;
    for (const int64_t length : lengths[i]) kind.time += length;
    kind.median = Median(lengths[i]);
    kind.p95 = Quantile(lengths[i], 0.95);
    kind.longest = Quantile(lengths[i], 1);
    kind.steps = lengths[i].size();
    profile.judged_steps += kind.steps;
    profile.judged_time += kind.time;
  }
}

// If no other step is left, they have to be judged.
void LeaveOutEdges(std::vector<Step>& steps) {
  const auto is_edge = [](const Step& step) { return step.is_partial || step.is_start_up; };
  if (std::ranges::all_of(steps, is_edge)) return;
  for (Step& step : steps) step.is_left_out = is_edge(step);
}

// The slow steps at the start are warm-up.
void MarkWarmUp(RankProfile& profile) {
  std::vector<Step>& steps = profile.steps;
  MeasureKinds(profile);
  // torch.profiler's first steps are slow whenever it starts.
  if (!profile.reader->trace().info().imported && steps.front().number >= kLongestWarmUp) return;
  const size_t limit = std::min(steps.size() / 2, std::max<size_t>(steps.size() / 10, 3));
  for (size_t next = 0; next < limit && profile.judged_steps > 1; ++next) {
    if (steps[next].is_left_out) continue;
    if (steps[next].length() <= Scaled(profile.kinds[steps[next].kind].median, 1.5)) break;
    steps[next].is_left_out = true;
    --profile.judged_steps;
  }
  MeasureKinds(profile);
}

void MarkOutliers(StepModel& model) {
  for (uint32_t kind = 0; kind < model.kinds.size(); ++kind) {
    const std::vector<const Step*> steps = model.SettledSteps(kind);
    if (steps.size() < kFewestForOutliers) continue;
    std::vector<int64_t> lengths;
    lengths.reserve(steps.size());
    for (const Step* step : steps) lengths.push_back(step->length());
    const analysis::Usual usual(std::move(lengths));
    for (const Step* step : steps)
      model.steps[step - model.steps.data()].is_outlier = usual.IsOutlier(step->length());
  }
}

// The few ops that a step has while detail is switched do not count. Nor does an outlier, which
// would stand for many usual steps, unless no other step has ops.
void MarkDetail(RankProfile& profile, const std::vector<StepTraits>& traits) {
  const auto is_long = [&](const Step& step) {
    return step.length() / 4 > profile.kinds[step.kind].median;
  };
  std::vector<uint32_t> in_usual;
  std::vector<uint32_t> in_long;
  for (size_t i = 0; i < traits.size(); ++i) {
    if (traits[i].ops != 0 && !profile.steps[i].is_left_out)
      (is_long(profile.steps[i]) ? in_long : in_usual).push_back(traits[i].ops);
  }
  const bool needs_long = in_usual.empty();
  const uint32_t full = Quantile(std::move(needs_long ? in_long : in_usual), 0.9);
  for (size_t i = 0; i < traits.size() && full != 0; ++i) {
    Step& step = profile.steps[i];
    step.is_detailed = traits[i].ops > full / 4 && (needs_long || !is_long(step));
  }
}

// Before the last seconds, a snapshot has only statistics of the kernels. Those steps would look as
// if the GPU had been idle, so the ones with kernels stand for all, with ops if any has both.
void MarkKernelDetail(RankProfile& profile) {
  const std::vector<Interval> coverage = profile.reader->DeviceCoverage(profile.process);
  const auto has_kernels = [&](const Step& step) { return analysis::Covers(coverage, step); };
  const bool has_both = std::ranges::any_of(profile.steps, [&](const Step& step) {
    return step.is_detailed && !step.is_left_out && has_kernels(step);
  });
  for (Step& step : profile.steps)
    step.is_detailed = has_kernels(step) && (step.is_detailed || !has_both);
}

}  // namespace

void SortSteps(RankProfile& profile, const std::vector<StepTraits>& traits,
               const std::vector<std::string>& span_names) {
  const store::Trace& trace = profile.reader->trace();
  const bool has_all_ops = trace.info().trigger.empty();
  LeaveOutEdges(profile.steps);
  AssignKinds(profile, SignaturesOf(traits, has_all_ops), span_names);
  MarkWarmUp(profile);
  MarkOutliers(profile);
  if (!has_all_ops) MarkDetail(profile, traits);
  if (!has_all_ops && profile.gpu) MarkKernelDetail(profile);
}

}  // namespace tracerd::job
