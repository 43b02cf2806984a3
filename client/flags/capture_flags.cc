#include "client/tracectl/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "trace/base/amounts.h"
#include "trace/base/text.h"
#include "trace/model/source_names.h"

namespace tracerd {
namespace {

constexpr const char* kUsageMark = "tracerd/usage";
constexpr int32_t kMaxListedRanks = 1 << 16;

absl::StatusOr<uint64_t> AsUsage(const absl::StatusOr<uint64_t>& amount) {
  if (amount.ok()) return amount;
  return UsageError(MessageOf(amount.status()));
}

std::vector<std::string> SplitList(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<KindSet> ParseKinds(const std::string& text) {
  using enum EventKind;
  static const std::map<std::string, KindSet> kKinds = {
      {"ops", SetOf(kOp)},         {"spans", SetOf(kSpan, kInstant, kCounter, kStep)},
      {"modules", SetOf(kModule)}, {"python", SetOf(kPython, kModule)},
      {"memory", SetOf(kMemory)},  {"gpu", SetOf(kKernel, kMemcpy, kMemset)}};
  KindSet kinds = text.empty() ? ~KindSet{} : SetOf(kGap);
  for (const std::string& name : SplitList(text)) {
    if (!kKinds.contains(name)) {
      return UsageError(fmt::format(
          "--only cannot be \"{}\". Choose from ops, spans, modules, python, memory, gpu.", name));
    }
    kinds |= kKinds.at(name);
  }
  return kinds;
}

absl::Status ParseRanks(const std::string& text, v1::Selector& selector) {
  if (text.empty()) return absl::OkStatus();
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    const size_t dash = part.find('-');
    int32_t first = 0;
    int32_t last = 0;
    if (!absl::SimpleAtoi(part.substr(0, dash), &first) ||
        !absl::SimpleAtoi(dash == absl::string_view::npos ? part : part.substr(dash + 1), &last) ||
        last < first || last - first >= kMaxListedRanks - selector.ranks_size()) {
      return UsageError(fmt::format("--ranks cannot be \"{}\". Write it like 0 or 0,4-7.", text));
    }
    for (int64_t rank = first; rank <= last; ++rank) selector.add_ranks(static_cast<int32_t>(rank));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::pair<int64_t, int64_t>> ParseSteps(const std::string& text) {
  const size_t dash = text.find('-');
  std::pair<int64_t, int64_t> steps;
  if (absl::SimpleAtoi(text.substr(0, dash), &steps.first) &&
      absl::SimpleAtoi(text.substr(dash + 1), &steps.second) && steps.first <= steps.second) {
    return steps;
  }
  return UsageError(fmt::format("--step cannot be \"{}\". Write it like 3 or 3-5.", text));
}

absl::StatusOr<std::optional<int64_t>> ParseOffset(const char* flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const uint64_t microseconds, AsUsage(ParseMicroseconds(flag, text, 0)));
  return static_cast<int64_t>(microseconds) * 1000;
}

// In microseconds since the epoch; 0 if the flag was not given.
absl::StatusOr<int64_t> ParseInstant(const char* flag, const std::string& text) {
  if (text.empty()) return 0;
  for (const char* format : {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S",
                             "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d%ET%H:%M", "%Y-%m-%d %H:%M", "@%s"}) {
    absl::Time time;
    if (absl::ParseTime(format, text, absl::LocalTimeZone(), &time, nullptr) &&
        time > absl::UnixEpoch() && time < absl::FromUnixSeconds(int64_t{1} << 33))
      return absl::ToUnixMicros(time);
  }
  return UsageError(fmt::format(
      "{} cannot be \"{}\". Write it like 2030-01-31T18:00:00, or @ and the seconds since 1970.",
      flag, text));
}

}  // namespace

absl::Status UsageError(const std::string& message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kUsageMark, {});
  return status;
}

bool IsUsageError(const absl::Status& status) { return status.GetPayload(kUsageMark).has_value(); }

absl::StatusOr<std::optional<int64_t>> ParseNumber(const char* flag, const std::string& text,
                                                   int least) {
  if (text.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const uint64_t number, AsUsage(ParseCount(flag, text, least)));
  return static_cast<int64_t>(number);
}

absl::StatusOr<Selection> ToSelection(const Options& options) {
  const FilterFlags& flags = options.filter;
  Selection selection;
  selection.redact = flags.redact;
  ASSIGN_OR_RETURN(selection.from, ParseOffset("--from", flags.from));
  ASSIGN_OR_RETURN(selection.to, ParseOffset("--to", flags.to));
  if (selection.to && *selection.to <= selection.from.value_or(0)) {
    return UsageError("--to must be later than --from. Both count from the start of the trace.");
  }
  if (!flags.steps.empty()) {
    ASSIGN_OR_RETURN(selection.steps, ParseSteps(flags.steps));
  }
  v1::Selector selector;
  RETURN_IF_ERROR(ParseRanks(flags.ranks, selector));
  selection.ranks.insert(selector.ranks().begin(), selector.ranks().end());
  ASSIGN_OR_RETURN(selection.pid, ParseNumber("--pid", options.pid));
  if (!flags.sources.empty()) {
    const absl::StatusOr<SourceSet> known = ParseSources(SplitList(flags.sources));
    if (!known.ok()) return UsageError(MessageOf(known.status()));
    selection.sources = *known | kSourceSpans;
  }
  return selection;
}

absl::StatusOr<TreeFilter> ToTreeFilter(const Options& options) {
  const TreeFlags& flags = options.tree;
  TreeFilter filter;
  filter.tid = flags.tid;
  filter.match = flags.match;
  ASSIGN_OR_RETURN(filter.kinds, ParseKinds(flags.only));
  ASSIGN_OR_RETURN(const auto depth, ParseNumber("--depth", flags.depth, 1));
  if (depth) filter.levels = *depth;
  ASSIGN_OR_RETURN(const uint64_t shortest,
                   AsUsage(ParseMicroseconds("--min-time", flags.min_time, 0)));
  filter.min_duration = static_cast<int64_t>(shortest) * 1000;
  return filter;
}

absl::StatusOr<uint64_t> ParseTime(const char* flag, const std::string& text, double least_us) {
  return AsUsage(ParseMicroseconds(flag, text, least_us));
}

absl::StatusOr<v1::Selector> ToSelector(const CaptureFlags& flags) {
  if (std::ranges::any_of(flags.pids, [](int32_t pid) { return pid <= 0; }))
    return UsageError("a pid must be positive.");
  v1::Selector selector;
  selector.mutable_pids()->Add(flags.pids.begin(), flags.pids.end());
  selector.set_job(ToValidUtf8(flags.job));
  selector.set_user(ToValidUtf8(flags.user));
  if (!flags.cgroup.empty() && !flags.cgroup.starts_with('/'))
    return UsageError("--cgroup needs a path that begins with /, as in /proc/PID/cgroup.");
  selector.set_cgroup(ToValidUtf8(flags.cgroup));
  RETURN_IF_ERROR(ParseRanks(flags.ranks, selector));
  return selector;
}

absl::StatusOr<v1::StartCaptureRequest> ToRequest(const CaptureFlags& flags) {
  v1::StartCaptureRequest request;
  const absl::StatusOr<SourceSet> known = ParseSources(SplitList(flags.record));
  if (!known.ok()) return UsageError(MessageOf(known.status()));
  for (const std::string& name : SourceNames(*known)) request.add_sources(name);
  const std::vector<std::string> scopes = SplitList(flags.scopes);
  if (const auto skipped = ParseScopes(scopes); !skipped.ok()) {
    return UsageError(MessageOf(skipped.status()));
  }
  request.mutable_scopes()->Add(scopes.begin(), scopes.end());
  request.set_outermost(flags.outermost);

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
  ASSIGN_OR_RETURN(const uint64_t first_step,
                   AsUsage(ParseCount("--first-step", flags.first_step, 0)));
  request.set_first_step(first_step);
  ASSIGN_OR_RETURN(const int64_t start_at, ParseInstant("--at", flags.at));
  request.set_start_at_us(start_at);
  request.set_key(ToValidUtf8(flags.key));
  request.set_wait_for_processes(flags.wait);

  ASSIGN_OR_RETURN(*request.mutable_selector(), ToSelector(flags));
  return request;
}

}  // namespace tracerd
