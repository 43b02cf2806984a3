#include "daemon/api/metrics_server.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "probes/proc_files.h"

namespace tracerd::api {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Page {
 public:
  // As Prometheus has it, a name that ends in "_total" is a counter's.
  Page& Family(const std::string& name, const char* help) {
    using enum prometheus::MetricType;
    families_.push_back({name, help, name.ends_with("_total") ? Counter : Gauge, {}});
    return *this;
  }

  template <typename Number>
  void Add(Number value, const Labels& labels = {}) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = labels;
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void AddHistogram(const runtime::RouteReadings::Histogram& histogram, const Labels& labels) {
    families_.back().type = prometheus::MetricType::Histogram;
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = labels;
    metric.histogram.sample_sum = histogram.seconds;
    const auto& bounds = runtime::RouteReadings::kBounds;
    for (size_t i = 0; i < histogram.counts.size(); ++i) {
      metric.histogram.bucket.push_back(
          {metric.histogram.sample_count += histogram.counts[i],
           i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void AddJobs(const runtime::Readings& readings, Page& page) {
  // Prometheus has a label "job" of its own.
  const auto add = [&](const char* name, const char* help, auto runtime::JobReading::*field) {
    page.Family(name, help);
    for (const auto& [who, job] : readings.jobs)
      page.Add(job.*field, {{"job_id", who.second}, {"uid", std::to_string(who.first)}});
  };
  add("tracerd_job_processes", "The job's processes that take steps.",
      &runtime::JobReading::processes);
  add("tracerd_job_steps_total", "The steps of the one that is furthest behind; it never falls.",
      &runtime::JobReading::steps);
  add("tracerd_job_step_seconds", "The recent mean step of the slowest; 0 until known.",
      &runtime::JobReading::step_seconds);
  add("tracerd_job_since_step_seconds", "The longest that one has gone without a step.",
      &runtime::JobReading::seconds_since_step);
}

void AddServers(const runtime::Readings& readings, Page& page) {
  page.Family("tracerd_request_seconds", "The latency of requests, by route.");
  for (const auto& [who, server] : readings.servers) {
    for (const auto& [route, histogram] : server.latencies.routes) {
      page.AddHistogram(
          histogram,
          {{"job_id", who.second}, {"uid", std::to_string(who.first)}, {"route", route}});
    }
  }
  page.Family("tracerd_oldest_request_seconds", "The age of the oldest open request, or 0.");
  for (const auto& [who, server] : readings.servers) {
    page.Add(server.oldest_request_seconds,
             {{"job_id", who.second}, {"uid", std::to_string(who.first)}});
  }
}

void AddStates(const runtime::Readings& readings, Page& page) {
  const auto add = [&](const char* name, const char* help, runtime::JobState wanted) {
    page.Family(name, help);
    for (const auto& [who, state] : readings.states)
      page.Add(state == wanted, {{"job_id", who.second}, {"uid", std::to_string(who.first)}});
  };
  add("tracerd_job_hung", "1 while it should move, and has stood still for hang-after.",
      runtime::JobState::kHung);
  add("tracerd_job_idle", "1 while it waits for work.", runtime::JobState::kIdle);
}

void AddFleet(const runtime::FleetReadings& fleet, Page& page) {
  page.Family("tracerd_history_bytes", "The size of the jobs' history.").Add(fleet.history_bytes);
  page.Family("tracerd_history_failures_total", "Times that something could not be kept in it.")
      .Add(fleet.history_failures);
  page.Family("tracerd_spool_bytes", "The files that wait to be shipped.").Add(fleet.spool_bytes);
  page.Family("tracerd_spool_full", "1 while more waits than the spool may hold.")
      .Add(fleet.is_spool_full);
  page.Family("tracerd_shipped_files_total", "Files that were shipped.").Add(fleet.shipped_files);
  page.Family("tracerd_ship_failures_total", "Attempts to ship that failed.")
      .Add(fleet.ship_failures);
  page.Family("tracerd_webhook_failures_total", "Calls of the webhook that failed.")
      .Add(fleet.webhook_failures);
  page.Family("tracerd_webhook_drops_total", "Incidents that it never got.")
      .Add(fleet.webhook_drops);
}

std::string Render(const runtime::Readings& readings) {
  Page page;
  const runtime::DaemonTotals& totals = readings.totals;
  page.Family("tracerd_build_info", "The version.").Add(1, {{"version", TRACERD_VERSION}});
  page.Family("tracerd_processes", "Attached processes.").Add(readings.processes);
  page.Family("tracerd_agents_refused_total", "Attempts to attach that were refused.")
      .Add(readings.refused_agents);
  page.Family("tracerd_captures_running", "Captures that wait or record.")
      .Add(readings.running_captures);
  page.Family("tracerd_captures_total", "Captures that have ended.").Add(totals.captures);
  page.Family("tracerd_snapshots_total", "Snapshots of the flight recorder.");
  for (const auto& [trigger, count] : totals.snapshots) page.Add(count, {{"trigger", trigger}});
  page.Family("tracerd_events_total", "Events stored in both.").Add(totals.events);
  page.Family("tracerd_events_lost_total", "Events that they report lost.").Add(totals.lost);
  page.Family("tracerd_traces", "Stored traces.").Add(readings.stored_captures);
  page.Family("tracerd_traces_expired_total", "Traces deleted by retention.").Add(totals.expired);
  page.Family("tracerd_stored_bytes", "The size of the stored traces.").Add(readings.stored_bytes);
  page.Family("tracerd_free_bytes", "Free space on their disk.").Add(readings.free_bytes);
  const probes::proc::Stat own(probes::proc::ReadFile(getpid(), "stat"));
  page.Family("process_cpu_seconds_total", "The daemon's user and system time.")
      .Add(static_cast<double>(own.field(14) + own.field(15)) /
           static_cast<double>(sysconf(_SC_CLK_TCK)));
  page.Family("process_resident_memory_bytes", "The daemon's resident memory.")
      .Add(own.field(24) * getpagesize());
  AddJobs(readings, page);
  AddServers(readings, page);
  AddStates(readings, page);
  AddFleet(readings.fleet, page);
  return page.Text();
}

}  // namespace

absl::StatusOr<std::unique_ptr<PageServer>> StartMetricsServer(
    const std::string& address, std::function<std::optional<runtime::Readings>()> read) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  auto make = [read = std::move(read)]() -> PageServer::Page {
    const std::optional<runtime::Readings> readings = read();
    if (!readings) return {503, "the daemon does not answer\n"};
    return {200, Render(*readings)};
  };
  auto server =
      PageServer::Start(host, std::to_string(std::stoi(address.substr(colon + 1))),
                        {"/metrics", "text/plain; version=0.0.4; charset=utf-8", std::move(make)});
  if (!server.ok()) {
    return absl::UnavailableError(fmt::format(
        "cannot serve metrics on {}: {}. Check that the address is this host's, and the port free.",
        address, MessageOf(server.status())));
  }
  spdlog::info("serving metrics on {}:{}", address.substr(0, colon), (*server)->port());
  return server;
}

}  // namespace tracerd::api
