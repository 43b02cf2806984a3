#include "trace/job/step_kinds.h"

#include <bit>

#include "base/text.h"
#include "trace/job/reader.h"
#include "trace/job/statistics.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxKinds = 8;
using Tokens = StepTraits::Tokens;

struct Signature {
  bool trains = false;
  bool evaluates = false;  // as well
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
  std::vector<uint32_t> gradless;
  for (const StepTraits& each : traits) {
    if (each.has_backward) gradless.push_back(each.gradless_arithmetic);
  }
  const uint32_t usual_gradless = Median(std::move(gradless));
  std::vector<Signature> signatures;
  signatures.reserve(traits.size());
  for (const StepTraits& each : traits) {
    Signature& signature = signatures.emplace_back();
    signature.spans = each.spans;
    signature.trains = each.has_optimizer || (has_all_ops && each.has_backward);
    if (!has_all_ops) continue;
    if (signature.trains) {
      signature.evaluates = each.has_backward && each.gradless_arithmetic > usual_gradless;
    } else {
      signature.entry = each.entry;
      signature.tokens = each.tokens;
    }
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
  if (kind.evaluates) return "training with evaluation";
  if (kind.trains) return index == 0 || span.empty() ? "training" : "training with " + span;
  if (!span.empty()) return span;
  if (kinds.size() == 1) return "all";
  if (kind.tokens != Tokens::kUnknown) return kind.tokens == Tokens::kOne ? "decode" : "prefill";
  if (profile.trains) return "evaluation";
  return kind.entry != 0 ? FunctionAndPlace(profile.reader->PlaceOf(kind.entry)) : "other";
}

void AssignKinds(RankProfile& profile, const std::vector<Signature>& signatures,
                 const std::vector<std::string>& span_names) {
  std::map<Signature, size_t> by_signature;  // first the count, then the kind
  for (const Signature& signature : signatures) ++by_signature[signature];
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
  for (size_t i = 0; i < signatures.size(); ++i)
    profile.steps[i].kind = by_signature[signatures[i]];
  for (size_t i = 0; i < kinds.size(); ++i) {
    profile.kinds.emplace_back().name = NameKind(profile, kinds, i, span_names);
  }
  if (has_rest) profile.kinds.emplace_back().name = "the rest";
}

void MeasureKinds(RankProfile& profile) {
  std::vector<std::vector<int64_t>> lengths(profile.kinds.size());
  for (const Step& step : profile.steps) {
    if (!step.is_warm_up) lengths[step.kind].push_back(step.length());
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

// A rule's first step begins with the recording, and so holds start-up or is partial. The slow
// steps that follow it are warm-up too.
void MarkWarmUp(RankProfile& profile, bool is_ruled) {
  std::vector<Step>& steps = profile.steps;
  size_t next = is_ruled && steps.size() > 1 ? 1 : 0;
  if (next == 1) steps.front().is_warm_up = true;
  MeasureKinds(profile);
  const size_t limit = std::min(steps.size() / 2, std::max<size_t>(steps.size() / 10, 3));
  for (; next < limit; ++next) {
    if (steps[next].length() <= Scaled(profile.kinds[steps[next].kind].median, 1.5)) break;
    steps[next].is_warm_up = true;
  }
  MeasureKinds(profile);
}

// The few ops that a step has while detail is switched do not count. Nor does an outlier, which
// would stand for many usual steps.
void MarkDetail(RankProfile& profile, const std::vector<StepTraits>& traits) {
  std::vector<uint32_t> counts;
  for (size_t i = 0; i < traits.size(); ++i) {
    if (traits[i].ops != 0 && !profile.steps[i].is_warm_up) counts.push_back(traits[i].ops);
  }
  const uint32_t usual = Quantile(std::move(counts), 0.9);
  for (size_t i = 0; i < traits.size() && usual != 0; ++i) {
    Step& step = profile.steps[i];
    step.is_detailed =
        traits[i].ops > usual / 4 && step.length() / 4 <= profile.kinds[step.kind].median;
  }
}

}  // namespace

void SortSteps(RankProfile& profile, const std::vector<StepTraits>& traits,
               const std::vector<std::string>& span_names) {
  const store::Trace& trace = profile.reader->trace();
  const bool has_all_ops = trace.info().trigger.empty();
  AssignKinds(profile, SignaturesOf(traits, has_all_ops), span_names);
  MarkWarmUp(profile, !trace.processes()[profile.process].step_rule.empty());
  if (!has_all_ops) MarkDetail(profile, traits);
}

}  // namespace tracerd::job
