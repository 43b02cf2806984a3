// A server whose event loop, or some of whose requests, stood still when the trace ended.
#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/last_moments.h"
#include "trace/explain/serving/roots.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"
#include "trace/job/serving/work.h"

namespace tracerd::explain {
namespace {

// A trigger vouches for a shorter one, and so does the death of a task.
int64_t ShortestHang(const job::Job& job) {
  constexpr int64_t kShortestVouched = 500'000'000;
  if (job.trigger == "hang") return kShortestVouched;
  std::vector<int64_t> served;
  for (const job::ServedRequest& request : job.server->requests) {
    if (request.is_judged && !request.has_failed()) served.push_back(request.length());
  }
  const bool has_dead_task = std::ranges::any_of(job.server->processes, [](const auto& process) {
    return std::ranges::any_of(process.records.errors, [&](const auto& error) {
      return process.records.turns[error.first].request == job::kNoIndex;
    });
  });
  return std::max(has_dead_task ? kShortestVouched : kShortestHang, 10 * Quantile(served, 0.99));
}

// By route, when the last request that was served began.
std::vector<int64_t> LastSuccesses(const job::Server& server) {
  std::vector<int64_t> starts(server.routes.size(), -model::kMaxTime);
  for (const job::ServedRequest& request : server.requests) {
    if (!request.is_unfinished() && !request.has_failed())
      starts[request.route] = std::max(starts[request.route], request.start);
  }
  return starts;
}

void AddThreads(const job::Job& job, const job::ServingProcess& process, Finding& finding) {
  finding.pid = process.description().pid;
  finding.rank = process.description().rank;
  for (const LastMoments& last : FindLastMoments(job)) {
    if (last.trace == &process.reader->trace() && last.index == process.index)
      last.AddEvidence(finding.evidence);
  }
}

bool DescribeBlockedLoop(const job::Job& job, const job::ServingProcess& process,
                         Finding& finding) {
  for (const auto& [tid, turns] : process.records.threads) {
    const analysis::Turn& turn = process.records.turns[turns.back()];
    if (!turn.is_unfinished || turn.kind != model::TurnKind::kStep ||
        turn.length() < ShortestHang(job)) {
      continue;
    }
    finding.each = turn.length();
    finding.text =
        fmt::format("hang: the event loop of {} has been blocked for {}",
                    analysis::WhoItIs(process.description()), FormatDuration(turn.length()));
    const auto threads = process.reader->SamplesOf(process.index);
    if (const auto own = threads->find(tid);
        own != threads->end() && !own->second.samples.empty()) {
      const analysis::Sample& last = own->second.samples.back();
      const model::FrameId line = job::OwnLineInTurn(*process.reader, last.stack);
      finding.place = process.reader->PlaceOf(line != 0 ? line : last.stack);
      job::Activity activity;
      activity.state = last.is_running() ? job::State::kPython : job::State::kBlocked;
      activity.wait = last.wait;
      finding.text += fmt::format(", {} in {}", DescribeActivity(activity),
                                  job::FunctionAndPlace(finding.place));
    }
    finding.advice =
        "no request is served until that call returns; on a loop, use asyncio's locks and never "
        "wait for another task";
    AddThreads(job, process, finding);
    return true;
  }
  return false;
}

// A task that ends by an exception never sets the futures that others await.
void AddDeadTask(const job::ServingProcess& process, const job::ServedRequest& oldest,
                 Finding& finding) {
  const analysis::ServingRecords& records = process.records;
  int64_t last_success = -model::kMaxTime;
  for (const analysis::RequestRecord& request : records.requests) {
    if (request.flags == 0 && request.start < oldest.start) last_success = request.start;
  }
  for (const auto& [index, error] : records.errors) {
    const analysis::Turn& turn = records.turns[index];
    const model::FrameId line = process.reader->stacks()[turn.stack].own;
    if (turn.request != job::kNoIndex || turn.end < last_success) continue;
    finding.waits_at =
        std::exchange(finding.place, process.reader->PlaceOf(line != 0 ? line : turn.stack));
    finding.text += fmt::format("; a background task died of {} in {}", error,
                                job::FunctionAndPlace(finding.place));
    finding.advice = "catch exceptions in that task and fail its requests, or restart it";
    return;
  }
}

bool DescribeStuckRequests(const job::Job& job, Finding& finding) {
  const job::Server& server = *job.server;
  const int64_t shortest = ShortestHang(job);
  std::vector<const job::ServedRequest*> stuck;
  const std::vector<int64_t> last_successes = LastSuccesses(server);
  for (const job::ServedRequest& request : server.requests) {
    // A shutdown cancels what is stuck.
    const bool was_given_up = request.has_failed() && request.start > last_successes[request.route];
    if (!(request.is_unfinished() || was_given_up) || request.length() < shortest) continue;
    const job::Part& main = request.parts.front();
    const bool streams = request.record->facts.status != 0 && !was_given_up && !request.generation;
    const bool moves =
        server.activities[main.activity].is_model && main.state >= job::State::kBatch;
    if (!streams && !moves && main.time >= shortest) stuck.push_back(&request);
  }
  if (stuck.empty()) return false;
  const job::ServedRequest& oldest =
      **std::ranges::min_element(stuck, {}, &job::ServedRequest::start);
  const job::Part& main = oldest.parts.front();
  const auto alike = std::ranges::count(stuck, main.activity, [](const job::ServedRequest* each) {
    return each->parts.front().activity;
  });
  finding.count = stuck.size();
  finding.each = oldest.length();
  finding.place = server.activities[main.activity].place;
  finding.text = fmt::format("hang: {} {} {}, {}", server.NameOf(oldest),
                             oldest.is_unfinished() ? "has been open for" : "failed after",
                             FormatDuration(oldest.length()), DescribePart(server, oldest, main));
  if (alike > 1) finding.text += fmt::format(", like {}", Plural(alike - 1, "later request"));
  finding.advice =
      "give that wait a timeout; while it still hangs, `tracectl stacks` shows every task";
  const job::ServingProcess& process = server.processes[oldest.process];
  if (main.state == job::State::kAwait || main.state == job::State::kQueue)
    AddDeadTask(process, oldest, finding);
  AddThreads(job, process, finding);
  return true;
}

}  // namespace

void FindStuckRequests(const job::Job& job, Findings& findings) {
  if (!job.server) return;
  Finding finding;
  finding.urgency = Urgency::kHang;
  const auto is_blocked = [&](const job::ServingProcess& process) {
    return DescribeBlockedLoop(job, process, finding);
  };
  if (std::ranges::any_of(job.server->processes, is_blocked) || DescribeStuckRequests(job, finding))
    findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
