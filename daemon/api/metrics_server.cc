#include "daemon/api/metrics_server.h"

#include <httplib.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <spdlog/spdlog.h>

#include <thread>

#include "probes/proc_files.h"

namespace tracerd::api {
namespace {

using namespace std::chrono_literals;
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
  add("tracerd_job_steps_total", "The steps of the one that is furthest behind.",
      &runtime::JobReading::steps);
  add("tracerd_job_step_seconds", "The recent mean step of the slowest; 0 until known.",
      &runtime::JobReading::step_seconds);
  add("tracerd_job_since_step_seconds", "The longest that one has gone without a step.",
      &runtime::JobReading::seconds_since_step);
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
  return page.Text();
}

class HttpServer final : public MetricsServer {
 public:
  explicit HttpServer(std::function<std::optional<runtime::Readings>()> read) {
    server_.new_task_queue = [] { return new httplib::ThreadPool(2); };
    server_.set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_payload_max_length(0);
    // The library's default, SO_REUSEPORT, would let two daemons share the port.
    server_.set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_.Get(
        "/metrics", [read = std::move(read)](const auto& /*request*/, httplib::Response& response) {
          const std::optional<runtime::Readings> readings = read();
          response.status = readings ? 200 : 503;
          response.set_content(readings ? Render(*readings) : "the daemon does not answer\n",
                               "text/plain; version=0.0.4; charset=utf-8");
        });
  }
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer() override {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  // Returns the port, or less than 1.
  int Listen(const std::string& host, int port) {
    if (port == 0) {
      port = server_.bind_to_any_port(host);
    } else if (!server_.bind_to_port(host, port)) {
      port = 0;
    }
    if (port < 1) return port;
    thread_ = std::thread([this] {
      server_.listen_after_bind();
      has_ended_ = true;
    });
    // Until then, stop() would do nothing.
    while (!server_.is_running() && !has_ended_) std::this_thread::sleep_for(1ms);
    return port;
  }

 private:
  httplib::Server server_;
  std::atomic<bool> has_ended_ = false;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const std::string& address, std::function<std::optional<runtime::Readings>()> read) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  auto server = std::make_unique<HttpServer>(std::move(read));
  const int port = server->Listen(host, std::stoi(address.substr(colon + 1)));
  if (port < 1) {
    return absl::UnavailableError("cannot serve metrics on " + address +
                                  ". Check that the address is this host's, and the port free.");
  }
  spdlog::info("serving metrics on {}:{}", address.substr(0, colon), port);
  return server;
}

}  // namespace tracerd::api
