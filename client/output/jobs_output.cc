#include "client/output/jobs_output.h"

#include <fmt/format.h>

#include "base/statistics.h"
#include "base/text.h"
#include "client/output/json.h"
#include "client/output/terminal.h"
#include "ranking/ranking.h"
#include "trace/job/cause.h"
#include "trace/job/place.h"

namespace tracerd::output {
namespace {

constexpr int kMostRows = 20;
constexpr int kMostLines = 5;

std::string Percent(double share) { return fmt::format("{:.0f}%", 100 * share); }
std::string Length(int64_t microseconds) { return FormatDuration(Scaled(microseconds, 1000)); }

// A later daemon may know causes that we do not.
std::string Describe(const v1::Loss& loss) {
  const auto* name = std::ranges::find(job::kCauseNames, loss.cause(), &job::CauseName::key);
  std::string cause = name != job::kCauseNames.end() ? std::string(name->text) : loss.cause();
  if (loss.file().empty()) return cause;
  return fmt::format("{}: {}", cause,
                     job::FunctionAndPlace({loss.file(), loss.function(), loss.line()}));
}

std::string TopCauseOf(const v1::Totals& totals) {
  return totals.causes().empty() ? "-" : Describe(totals.causes(0));
}

// The worst first.
std::vector<const v1::RankTotals*> LaggingRanks(const v1::Job& job) {
  std::vector<const v1::RankTotals*> ranks;
  for (const v1::RankTotals& rank : job.ranks()) {
    if (rank.lag() >= ranking::kLeastLag) ranks.push_back(&rank);
  }
  std::ranges::stable_sort(ranks, std::greater(), &v1::RankTotals::lag);
  return ranks;
}

struct LaggingHost {
  std::string name;
  double lag = 0;  // of its worst rank
  std::vector<int64_t> ranks{};
};

// None of a job that has only one host.
std::vector<LaggingHost> LaggingHosts(const v1::Job& job) {
  std::vector<LaggingHost> hosts;
  const auto is_elsewhere = [&](const v1::RankTotals& each) {
    return each.host() != job.ranks(0).host();
  };
  if (std::none_of(job.ranks().begin(), job.ranks().end(), is_elsewhere)) return hosts;
  for (const v1::RankTotals* rank : LaggingRanks(job)) {
    const auto known = std::ranges::find(hosts, rank->host(), &LaggingHost::name);
    LaggingHost& host =
        known != hosts.end() ? *known : hosts.emplace_back(LaggingHost{rank->host(), rank->lag()});
    host.ranks.push_back(rank->rank());
  }
  return hosts;
}

// A line's time is a sum over the ranks.
int64_t TimeOfMeanRank(const v1::Job& job, int64_t time) {
  int64_t wall = 0;
  for (const v1::RankTotals& rank : job.ranks()) wall += rank.totals().wall_us();
  return Scaled(job.wall_us(), Ratio(time, wall));
}

void PrintFacts(const v1::Job& job) {
  PrintLine(stdout,
            fmt::format("job {} of {} lost {} of {}{}", job.job(), job.user(),
                        Length(job.lost_us()), Length(job.wall_us()),
                        job.has_top() ? ", most of all to " + Describe(job.top()) : ""),
            Style::kBold);
  Table facts({"", ""});
  facts.AddRow({"command", job.command()});
  facts.AddRow({"started", FormatInstant(job.start_us())});
  facts.AddRow({"ended", job.end_us() == 0 ? "it is still running"
                                           : FormatInstant(job.end_us()) + "  " + job.ending()});
  facts.AddRow({"steps", FormatCount(job.steps())});
  facts.AddRow({"goodput", Percent(job.goodput())});
  facts.Print(stdout);
}

void PrintTable(const Table& table, bool has_rows) {
  if (!has_rows) return;
  PrintLine(stdout, "");
  table.Print(stdout);
}

void PrintLines(const v1::Job& job) {
  Table table({">LOST", "TO"});
  for (int i = 0; i < std::min(job.lines_size(), kMostLines); ++i)
    table.AddRow({Length(TimeOfMeanRank(job, job.lines(i).time_us())), Describe(job.lines(i))});
  PrintTable(table, !job.lines().empty());
}

void PrintCourse(v1::Job job) {
  ranking::Coarsen(job, kMostRows);
  Table table({"FROM", ">GOODPUT", ">LOST", "TOP CAUSE"});
  for (const v1::Period& period : job.course()) {
    const v1::Totals& totals = period.totals();
    table.AddRow({FormatInstant(period.start_us()),
                  Percent(Ratio(totals.work_us(), totals.wall_us())),
                  Percent(Ratio(totals.lost_us(), totals.wall_us())), TopCauseOf(totals)});
  }
  PrintTable(table, !job.course().empty());
}

void PrintLaggards(const v1::Job& job) {
  std::vector<const v1::RankTotals*> lagging = LaggingRanks(job);
  lagging.resize(std::min<size_t>(lagging.size(), kMostRows));
  Table ranks({">LAGGING RANK", "HOST", ">LAG", ">GOODPUT", "ITS TOP CAUSE"});
  for (const v1::RankTotals* rank : lagging) {
    const v1::Totals& totals = rank->totals();
    ranks.AddRow({std::to_string(rank->rank()), rank->host(), Percent(rank->lag()),
                  Percent(Ratio(totals.work_us(), totals.wall_us())), TopCauseOf(totals)});
  }
  PrintTable(ranks, !lagging.empty());
  std::vector<LaggingHost> worst = LaggingHosts(job);
  worst.resize(std::min<size_t>(worst.size(), kMostRows));
  Table hosts({"LAGGING HOST", ">LAG", "IN"});
  for (const LaggingHost& host : worst)
    hosts.AddRow({host.name, Percent(host.lag), FormatRanges("rank", host.ranks)});
  PrintTable(hosts, !worst.empty());
}

void PrintIncidents(const v1::Job& job) {
  Table table({"INCIDENT", "AT", "HOST", "SNAPSHOT", "HEADLINE"});
  for (const v1::Incident& each : job.incidents()) {
    table.AddRow({each.trigger(), FormatInstant(each.time_us()), each.host(),
                  each.snapshot().empty() ? "-" : each.snapshot(), each.headline()});
  }
  PrintTable(table, !job.incidents().empty());
}

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json LineJson(const v1::Loss& loss, int64_t time) {
  return {{"cause", loss.cause()},
          {"lost_us", time},
          {"file", loss.file()},
          {"line", loss.line()},
          {"function", loss.function()}};
}

Json WithTotals(Json json, const v1::Totals& totals) {
  json["steps"] = totals.steps();
  json["wall_us"] = totals.wall_us();
  json["goodput"] = Ratio(totals.work_us(), totals.wall_us());
  json["lost_us"] = totals.lost_us();
  Json& causes = json["causes_us"] = Json::object();
  for (const v1::Loss& loss : totals.causes()) causes[loss.cause()] = loss.time_us();
  return json;
}

Json IncidentJson(const v1::Incident& incident) {
  return {{"time_us", incident.time_us()},   {"host", incident.host()},
          {"trigger", incident.trigger()},   {"reason", incident.reason()},
          {"headline", incident.headline()}, {"snapshot", TextOrNull(incident.snapshot())}};
}

Json JobJson(const v1::Job& job) {
  return {
      {"job", job.job()},
      {"user", job.user()},
      {"uid", job.uid()},
      {"command", job.command()},
      {"start_us", job.start_us()},
      {"end_us", job.end_us() != 0 ? Json(job.end_us()) : Json()},
      {"ending", TextOrNull(job.ending())},
      {"steps", job.steps()},
      {"wall_us", job.wall_us()},
      {"goodput", job.goodput()},
      {"lost_us", job.lost_us()},
      {"top_cause", TextOrNull(job.top().cause())},
      {"top_line", job.top().file().empty() ? Json() : LineJson(job.top(), job.top().time_us())},
      {"incidents", job.incident_count()},
      {"lines", ArrayOf(job.lines(),
                        [&](const v1::Loss& line) {
                          return LineJson(line, TimeOfMeanRank(job, line.time_us()));
                        })},
      {"ranks", ArrayOf(job.ranks(),
                        [](const v1::RankTotals& rank) {
                          return WithTotals({{"rank", rank.has_rank() ? Json(rank.rank()) : Json()},
                                             {"host", rank.host()},
                                             {"lag", rank.lag()}},
                                            rank.totals());
                        })},
      {"lagging_ranks",
       ArrayOf(LaggingRanks(job), [](const v1::RankTotals* rank) { return rank->rank(); })},
      {"lagging_hosts",
       ArrayOf(LaggingHosts(job), [](const LaggingHost& host) { return host.name; })},
      {"course", ArrayOf(job.course(),
                         [](const v1::Period& period) {
                           return WithTotals(
                               {{"start_us", period.start_us()}, {"end_us", period.end_us()}},
                               period.totals());
                         })},
      {"last_incidents", ArrayOf(job.incidents(), IncidentJson)}};
}

}  // namespace

void PrintJobs(const std::vector<v1::Job>& jobs) {
  if (jobs.empty()) return Inform("no job has taken a step or served a request in that time.");
  Table table({"JOB", "USER", "STARTED", "STATE", ">LENGTH", ">STEPS", ">GOODPUT", ">LOST",
               ">INCIDENTS", "TOP CAUSE"});
  for (const v1::Job& job : jobs) {
    table.AddRow({job.job(), job.user(), FormatInstant(job.start_us()),
                  job.end_us() == 0 ? "running" : "ended", Length(job.wall_us()),
                  FormatCount(job.steps()), Percent(job.goodput()), Length(job.lost_us()),
                  FormatCount(job.incident_count()), job.has_top() ? Describe(job.top()) : "-"});
  }
  table.Print(stdout);
}

void PrintJobsInFull(const std::vector<v1::Job>& jobs) {
  for (const v1::Job& job : jobs) {
    if (&job != &jobs.front()) PrintLine(stdout, "");
    PrintFacts(job);
    PrintLines(job);
    PrintCourse(job);
    PrintLaggards(job);
    PrintIncidents(job);
  }
}

void PrintJobsAsJson(const std::vector<v1::Job>& jobs, const MissingHosts& missing) {
  PrintFromHosts({{"jobs", ArrayOf(jobs, JobJson)}}, missing);
}

}  // namespace tracerd::output
