#include "client/flags/capture_flags.h"

#include <algorithm>

#include "base/amounts.h"
#include "base/text.h"
#include "client/flags/lists.h"
#include "trace/model/source_names.h"

namespace tracerd::flags {

void AddCaptureFlags(Command& command, CaptureFlags& flags) {
  command.AddText(
      "--record", "LIST", flags.record,
      "From ops, shapes, stacks, modules, python, memory, gpu, kernels, graph, samples, native and "
      "spans (default: ops,stacks,samples,gpu)");
  command.AddText("--sample-rate", "HZ", flags.sample_rate, "For samples (default: 100)");
  command.AddText("--scopes", "LIST", flags.scopes,
                  "Only these kinds of op and span, such as function,backward or user");
  command.AddSwitch("--outermost", flags.outermost, "Leave out the ops inside other ops");
  command.AddSwitch("--no-views", flags.no_views,
                    "Leave out the ops that only make views or empty tensors, which costs less");
  command.AddText("--delay", "TIME", flags.delay, "Wait this long first, such as 30s or 5m");
  command.AddText("--skip-steps", "N", flags.skip_steps, "Then let this many steps pass");
  command.AddText("--duration", "TIME", flags.duration, "Record for this long");
  command.AddText("--steps", "N", flags.steps, "Record this many steps");
  command.AddText("--step-on", "NAME", flags.step_on, "The span or op whose end is a step");
  command.AddText("--max-size", "SIZE", flags.max_size, "End at this size (default: 4GiB)");
}

void AddKey(Command& command, std::string& key) {
  command.AddText("--key", "TEXT", key,
                  "Another name for it; repeating the command then makes no second one");
}

absl::StatusOr<v1::StartCaptureRequest> ToRequest(const CaptureFlags& flags) {
  v1::StartCaptureRequest request;
  const absl::StatusOr<SourceSet> known = model::ParseSources(SplitList(flags.record));
  if (!known.ok()) return UsageError(MessageOf(known.status()));
  // An older daemon would refuse the `kernels` that `gpu` implies.
  const SourceSet stated = (*known & kSourceGpu) != 0 ? *known & ~kSourceKernels : *known;
  for (const std::string& name : model::SourceNames(stated)) request.add_sources(name);
  const std::vector<std::string> scopes = SplitList(flags.scopes);
  if (const auto skipped = model::ParseScopes(scopes); !skipped.ok()) {
    return UsageError(MessageOf(skipped.status()));
  }
  request.mutable_scopes()->Add(scopes.begin(), scopes.end());
  request.set_outermost(flags.outermost);
  request.set_no_views(flags.no_views);

  ASSIGN_OR_RETURN(const uint64_t delay, AsUsage(ParseMicroseconds("--delay", flags.delay, 0)));
  ASSIGN_OR_RETURN(const uint64_t duration,
                   AsUsage(ParseMicroseconds("--duration", flags.duration, 1)));
  ASSIGN_OR_RETURN(const uint64_t skip_steps,
                   AsUsage(ParseCount("--skip-steps", flags.skip_steps, 0)));
  ASSIGN_OR_RETURN(const uint64_t steps, AsUsage(ParseCount("--steps", flags.steps, 1)));
  ASSIGN_OR_RETURN(const uint64_t max_bytes, AsUsage(ParseBytes("--max-size", flags.max_size)));
  request.set_delay_us(delay);
  request.set_duration_us(duration);
  request.set_skip_steps(skip_steps);
  request.set_steps(steps);
  request.set_max_bytes(max_bytes);
  ASSIGN_OR_RETURN(const uint64_t rate, AsUsage(ParseCount("--sample-rate", flags.sample_rate, 1)));
  if (rate != 0 && (*known & kSourceSamples) == 0) {
    return UsageError("--sample-rate needs `samples` in --record.");
  }
  request.set_sample_rate_hz(std::min<uint64_t>(rate, UINT32_MAX));
  request.set_step_on(ToValidUtf8(flags.step_on));
  return request;
}

}  // namespace tracerd::flags
