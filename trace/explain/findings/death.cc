// A process that ended abnormally. The first to do so is the cause, and the rest followed from it.
#include <algorithm>
#include <span>

#include "trace/analysis/samples.h"
#include "trace/explain/finders.h"
#include "trace/explain/last_moments.h"
#include "trace/explain/out_of_memory.h"
#include "trace/explain/wording.h"
#include "trace/store/trace.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostFollowers = 8;
constexpr int64_t kSoon = 6'000'000'000;  // a DataLoader looks at its workers every 5 s

// An exception comes well before the end, as the interpreter still has to shut down.
int64_t TimeOfDeath(const LastMoments& last) {
  int64_t time = last.exception ? last.exception->start : last.end;
  if (last.threads.empty()) return time;
  for (const model::Event& span : last.threads.front().spans) time = std::min(time, span.end);
  return time;
}

std::optional<model::OutOfMemory> OutOfMemoryOf(const LastMoments& last) {
  return last.exception ? model::OutOfMemoryOf(last.trace->strings()[last.exception->name])
                        : std::nullopt;
}

std::string How(const LastMoments& last) {
  if (const auto error = OutOfMemoryOf(last)) return DescribeOutOfMemory(*error);
  if (!last.exception || last.process().exit_signal.value_or(SIGINT) != SIGINT)
    return analysis::HowItEnded(last.process());
  return fmt::format("by an {} (exit {})", last.trace->strings()[last.exception->name],
                     last.process().exit_signal
                         ? "by SIGINT"
                         : fmt::format("code {}", last.process().exit_code.value_or(1)));
}

const char* AdviceFor(const LastMoments& last) {
  switch (last.process().exit_signal.value_or(0)) {
    case SIGKILL:
      return "look for the out-of-memory killer in `dmesg`, and for a limit or preemption in the "
             "scheduler's log";
    case SIGSEGV:
    case SIGBUS:
    case SIGILL:
    case SIGFPE:
    case SIGABRT:
      return "native code failed; read the job's stderr, and run it with `python -X faulthandler` "
             "or a core dump";
    case 0:
      return last.process().exit_code
                 ? "read the job's stderr"
                 : "it was killed, crashed or called _exit; its parent's log says which";
    default:
      return "something outside the job ended it, such as a user or a scheduler's time limit";
  }
}

// The out-of-memory killer leaves no word in the job. A limit is its whole cgroup's.
void CompareWithMemoryLimit(const LastMoments& last, Finding& finding) {
  constexpr int64_t kLastSeconds = 3'000'000'000;
  constexpr double kNearTheLimit = 0.8;
  store::Trace& trace = *last.trace;
  const auto read = [&](uint32_t process, model::Role role) {
    return analysis::ReadCounter(trace, process, role, {last.end - kLastSeconds, last.end});
  };
  const std::vector<analysis::Reading> limits = read(last.index, model::Role::kMemoryLimit);
  if (limits.empty()) return;
  double seen = 0;
  double expected = 0;  // one reading later
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    const std::vector<analysis::Reading> sizes = read(process, model::Role::kResidentMemory);
    const std::vector<analysis::Reading> own_limits = read(process, model::Role::kMemoryLimit);
    if (sizes.empty() || own_limits.empty() || own_limits.back().value != limits.back().value ||
        trace.processes()[process].host != last.process().host) {
      continue;
    }
    // The last may have been taken as it died.
    const auto peak = std::ranges::max_element(sizes, {}, &analysis::Reading::value);
    // A forked child begins with its parent's pages.
    const bool is_child =
        std::ranges::count(trace.processes(), trace.processes()[process].parent_pid,
                           &model::Process::pid) != 0;
    const double own =
        peak->value -
        (is_child ? std::min(peak->value,
                             analysis::ReadCounter(trace, process, model::Role::kResidentMemory,
                                                   {-model::kMaxTime, last.end})
                                 .front()
                                 .value)
                  : 0);
    seen = std::min(seen + own, limits.back().value);
    expected += own + (peak != sizes.begin() ? peak->value - peak[-1].value : 0);
  }
  const std::string figures =
      fmt::format("the job's RSS had reached {} of its cgroup's limit of {}",
                  FormatBytes(static_cast<uint64_t>(seen)),
                  FormatBytes(static_cast<uint64_t>(limits.back().value)));
  if (expected < kNearTheLimit * limits.back().value) {
    finding.evidence.insert(finding.evidence.begin(), figures);
    return;
  }
  finding.text += "; it most likely ran out of memory, as " + figures;
  finding.advice =
      "use less memory, as with fewer workers or no leak, or raise the job's memory limit";
}

}  // namespace

void FindDeath(const job::Job& job, Findings& findings) {
  if (!MayHaveFailed(job)) return;
  std::vector<LastMoments> dead = FindLastMoments(job);
  std::vector<int64_t> main_deaths;
  for (const LastMoments& last : dead) {
    if (last.HasDied() && !last.IsHelper()) main_deaths.push_back(TimeOfDeath(last));
  }
  // A helper's end is the cause only if another follows soon. Then so is one that was killed.
  const auto has_consequence = [&](const LastMoments& last) {
    return std::ranges::any_of(
        main_deaths, [&](int64_t time) { return time >= last.end && time - last.end < kSoon; });
  };
  std::erase_if(dead, [&](const LastMoments& last) {
    const bool was_killed =
        last.process().exit_signal == SIGKILL && (has_consequence(last) || job.trigger == "hang");
    return !last.HasDied() && !(last.IsHelper() && was_killed);
  });
  if (dead.empty()) return;
  std::ranges::stable_sort(dead, {}, [&](const LastMoments& last) {
    return std::pair(last.IsHelper() && !has_consequence(last), TimeOfDeath(last));
  });
  const LastMoments& first = dead.front();
  Finding& finding = findings.emplace_back();
  finding.urgency = Urgency::kDeath;
  finding.rank = first.process().rank;
  finding.pid = first.process().pid;
  finding.place = first.place();
  finding.text =
      fmt::format("{} died{} {}", first.Who(), dead.size() > 1 ? " first," : "", How(first));
  if (first.step && !job.server) finding.text += fmt::format(", in step {}", *first.step);
  if (!first.threads.empty() && !first.threads.front().spans.empty())
    finding.text += "; open spans: " + first.DescribeSpans(first.threads.front());
  finding.text += Clause(first.exception ? "raised at" : "last seen at", finding.place);
  first.AddEvidence(finding.evidence);
  for (const LastMoments& later :
       std::span(dead).subspan(1, std::min(dead.size() - 1, kMostFollowers))) {
    const int64_t delay = TimeOfDeath(later) - TimeOfDeath(first);
    finding.evidence.push_back(fmt::format("{} {}, {} ended {}", FormatDuration(std::abs(delay)),
                                           delay < 0 ? "earlier" : "later", later.Who(),
                                           How(later)));
  }
  if (dead.size() > kMostFollowers + 1)
    finding.evidence.push_back(fmt::format("and so did {} more", dead.size() - kMostFollowers - 1));
  finding.advice = AdviceFor(first);
  const model::Process& process = first.process();
  if (process.exit_signal ? process.exit_signal == SIGKILL : !process.exit_code)
    CompareWithMemoryLimit(first, finding);
  if (const auto error = OutOfMemoryOf(first)) ExplainOutOfMemory(job, first, *error, finding);
}

}  // namespace tracerd::explain
