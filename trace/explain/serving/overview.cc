#include "trace/explain/serving/overview.h"

#include <numeric>

#include <fmt/format.h>

#include "base/statistics.h"
#include "trace/explain/serving/roots.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

std::string Lead(const job::Server& server) {
  const job::Route& route = server.routes.front();
  if (route.requests.empty())
    return fmt::format("none of the {} ended", Plural(server.requests.size(), "request"));
  const Roots roots(server);
  std::span<const uint32_t> tail = TailOf(server, route);
  // What only the requests beyond p99 have does not explain p99.
  const int64_t p99 = server.LatencyAt(route, 0.99);
  while (!tail.empty() && server.requests[tail.back()].length() > p99)
    tail = tail.first(tail.size() - 1);
  std::vector<int64_t> times = roots.MeanOf(tail.empty() ? route.requests : tail);
  const std::vector<int64_t> usual = roots.MeanOf(tail.empty() ? tail : FasterHalfOf(route));
  for (size_t i = 0; i < times.size(); ++i) times[i] = std::max<int64_t>(times[i] - usual[i], 0);
  const auto most = std::ranges::max_element(times);
  return fmt::format("{}: p50 {} and p99 {} in {}; {} of the {} is {}", route.name,
                     FormatDuration(server.LatencyAt(route, 0.5)), FormatDuration(p99),
                     Plural(route.requests.size(), "request"),
                     Percent(*most, std::accumulate(times.begin(), times.end(), int64_t{0})),
                     tail.empty() ? "time" : "difference",
                     roots.Describe(roots.all()[most - times.begin()]));
}

std::string ListStates(const job::Server& server) {
  constexpr size_t kMost = 4;
  job::TimeByState states;
  for (const job::ServedRequest& request : server.requests) {
    if (request.is_judged || server.routes.front().requests.empty()) states += request.States();
  }
  std::vector<size_t> order(states.times.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return states.times[i]; });
  std::vector<std::string> parts;
  for (const size_t i : std::span(order).first(kMost)) {
    if (Ratio(states.times[i], states.Sum()) >= 0.02) {
      parts.push_back(
          fmt::format("{} {}", job::kStateNames[i].text, Percent(states.times[i], states.Sum())));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void DescribeEngine(const job::Server& server, Verdict& verdict) {
  const job::EngineSteps& steps = server.engine;
  if (steps.count == 0) return;
  std::vector<int64_t> first_tokens;
  std::vector<int64_t> gaps;
  int64_t longest_gap = 0;
  int64_t preemptions = 0;
  for (const job::ServedRequest& request : server.requests) {
    if (!request.generation || request.is_warm_up) continue;
    const job::Generation& own = *request.generation;
    if (own.first_token) first_tokens.push_back(own.lead + *own.first_token);
    if (own.output_tokens > 1) gaps.push_back(own.median_gap);
    longest_gap = std::max(longest_gap, own.longest_gap);
    preemptions += own.preemptions;
  }
  verdict.details.push_back(fmt::format(
      "time to first token: p50 {} and p99 {}; between tokens: usually {}, at most {}",
      FormatDuration(Median(first_tokens)), FormatDuration(Quantile(first_tokens, 0.99)),
      FormatDuration(Median(gaps)), FormatDuration(longest_gap)));
  verdict.details.push_back(
      fmt::format("the engine took {}, {} with a prefill: {} prefill and {} decode tokens, {:.1f} "
                  "a second while "
                  "it worked; {}",
                  Plural(steps.count, "step"), FormatCount(steps.with_prefill),
                  FormatCount(steps.prefill_tokens), FormatCount(steps.decode_tokens),
                  1e9 * Ratio(steps.prefill_tokens + steps.decode_tokens, steps.time),
                  Plural(preemptions, "preemption")));
}

}  // namespace

Verdict JudgeServer(const job::Server& server, const Verdict& of_steps) {
  Verdict verdict;
  verdict.bound = "server";
  verdict.causes = of_steps.causes;
  verdict.summary = Lead(server);
  verdict.text = "server: " + ListStates(server);
  if (server.bottleneck.share > 0 && server.Rate() > 0) {
    verdict.details.push_back(
        fmt::format("{:.1f} requests a second; {} is the busiest, at {:.0f}% of the time",
                    server.Rate(), server.bottleneck.name, 100 * server.bottleneck.share));
  }
  DescribeEngine(server, verdict);
  return verdict;
}

void ListServerCaveats(const job::Job& job, std::vector<std::string>& notes) {
  const job::Server& server = *job.server;
  const auto first = std::ranges::find_if(server.requests, &job::ServedRequest::is_warm_up);
  if (first != server.requests.end()) {
    const auto more = std::count_if(first + 1, server.requests.end(),
                                    std::mem_fn(&job::ServedRequest::is_warm_up));
    notes.push_back(fmt::format("left out as warm-up: {} ({}){}", first->Label(),
                                FormatDuration(first->length()),
                                more != 0 ? " and " + Plural(more, "other early request") : ""));
  }
  if (const auto open = std::ranges::count_if(server.requests, &job::ServedRequest::is_unfinished))
    notes.push_back(fmt::format("left out as unfinished: {}", Plural(open, "request")));
  job::TimeByState states;
  for (const job::ServedRequest& request : server.requests) states += request.States();
  if (server.has_rule_batches && Ratio(states[job::State::kBatch], states.Sum()) >= 0.01) {
    notes.emplace_back(
        "a request's batch is taken to be the shared work that ended just before it was woken; "
        "tracerd.batch states it");
  }
  const job::ServingProcess& process = server.processes.front();
  if (process.reader->SamplesOf(process.index)->empty()) {
    notes.emplace_back(
        "there are no samples, so blocking calls count as Python and have no line: record "
        "`samples`, as `tracectl run` does by default");
  }
  notes.emplace_back("`tracectl requests` lists the slowest requests, and with --id divides one");
}

}  // namespace tracerd::explain
