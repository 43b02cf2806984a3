#include "client/output/requests_output.h"

#include "client/output/terminal.h"
#include "trace/explain/serving/roots.h"
#include "trace/explain/wording.h"

namespace tracerd::output {
namespace {

constexpr std::array<std::pair<const char*, double>, 4> kQuantiles = {
    {{"p50_us", 0.5}, {"p95_us", 0.95}, {"p99_us", 0.99}, {"max_us", 1}}};

job::TimeByState MeanStates(const job::Server& server, std::span<const uint32_t> requests) {
  job::TimeByState states;
  for (const uint32_t request : requests) states += server.requests[request].States();
  for (int64_t& time : states.times) time /= std::max<int64_t>(std::ssize(requests), 1);
  return states;
}

std::string StatusOf(const job::ServedRequest& request) {
  if (request.is_unfinished()) return "open";
  if (request.record->facts.status != 0) return std::to_string(request.record->facts.status);
  return request.has_failed() ? "raised" : "-";
}

void AddStates(JsonWriter& json, const job::TimeByState& states) {
  json.Object([&] {
    for (size_t i = 0; i < states.times.size(); ++i)
      json.Key(job::kStateNames[i].key).Time(states.times[i]);
  });
}

void AddGeneration(JsonWriter& json, const job::Generation& generation) {
  json.Key("id").TextOrNull(generation.id).Key("prompt_tokens").Add(generation.prompt_tokens);
  json.Key("output_tokens").Add(generation.output_tokens);
  json.Key("preemptions").Add(generation.preemptions).Key("lead_us").Time(generation.lead);
  json.Key("queue_us").Time(generation.queued).Key("first_token_us");
  generation.first_token ? json.Time(*generation.first_token) : json.Null();
  json.Key("median_gap_us").Time(generation.median_gap);
  json.Key("longest_gap_us").Time(generation.longest_gap);
}

void AddRequest(JsonWriter& json, const job::Server& server, const job::ServedRequest& request) {
  const model::RequestFacts& facts = request.record->facts;
  json.Key("id").Add(server.IdOf(request)).Key("name").Add(request.Label());
  json.Key("route").Add(server.routes[request.route].name);
  json.Key("pid").Add(server.processes[request.process].description().pid);
  json.Key("status").Add(facts.status != 0 ? std::optional(facts.status) : std::nullopt);
  json.Key("trace_id").TextOrNull(facts.trace_id).Key("failed").Add(request.has_failed());
  json.Key("unfinished").Add(request.is_unfinished()).Key("warm_up").Add(request.is_warm_up);
  json.Key("start_ns").Add(request.start).Key("latency_us").Time(request.length());
  AddStates(json.Key("states_us"), request.States());
  json.Key("parts").Objects(request.parts, [&](const job::Part& part) {
    const job::Place& place = server.activities[part.activity].place;
    json.Key("state").Add(job::NameOf(part.state).key).Key("time_us").Time(part.time);
    json.Key("text").Add(explain::DescribePart(server, request, part));
    json.Key("file").TextOrNull(place.file).Key("function").TextOrNull(place.function);
    json.Key("line").Add(place.empty() ? std::nullopt : std::optional(place.line));
    json.Key("behind").TextOrNull(part.culprit != job::kNoIndex &&
                                          &server.requests[part.culprit] != &request
                                      ? server.IdOf(server.requests[part.culprit])
                                      : "");
  });
  json.Key("generation");
  request.generation ? json.Object([&] { AddGeneration(json, *request.generation); }) : json.Null();
}

}  // namespace

Requests SlowestRequests(const job::Server& server, size_t most) {
  Requests requests;
  requests.reserve(server.requests.size());
  for (const job::ServedRequest& request : server.requests) requests.push_back(&request);
  std::ranges::stable_sort(requests, std::greater(), &job::ServedRequest::length);
  if (most != 0) requests.resize(std::min(requests.size(), most));
  return requests;
}

void PrintRoutes(FILE* out, const job::Server& server) {
  constexpr size_t kMostRoutes = 20;
  Table table({">REQUESTS", ">FAILED", ">P50", ">P95", ">P99", ">MAX", "ROUTE"});
  for (const job::Route& route :
       std::span(server.routes).first(std::min(server.routes.size(), kMostRoutes))) {
    std::vector<std::string> cells = {FormatCount(route.count),
                                      route.failed != 0 ? FormatCount(route.failed) : "-"};
    for (const auto& [key, quantile] : kQuantiles)
      cells.push_back(route.requests.empty() ? "-"
                                             : FormatDuration(server.LatencyAt(route, quantile)));
    cells.push_back(route.name);
    table.AddRow(std::move(cells));
  }
  table.Print(out);
  if (server.routes.size() > kMostRoutes) {
    PrintLine(out, fmt::format("and {} more; --json has all", server.routes.size() - kMostRoutes),
              Style::kDim);
  }
}

void PrintStates(FILE* out, const job::Server& server) {
  const job::Route& route = server.routes.front();
  if (route.requests.empty()) return;
  const job::TimeByState usual = MeanStates(server, explain::FasterHalfOf(route));
  const job::TimeByState slow = MeanStates(server, explain::TailOf(server, route));
  Table table({">USUAL", ">SLOWEST", "THE MEAN TIME OF " + route.name});
  for (size_t i = 0; i < usual.times.size(); ++i) {
    if (usual.times[i] <= usual.Sum() / 100 && slow.times[i] <= slow.Sum() / 100) continue;
    table.AddRow({FormatDuration(usual.times[i]), FormatDuration(slow.times[i]),
                  std::string(job::kStateNames[i].text)});
  }
  if (slow.Sum() == 0) table.DropColumn(1);
  PrintLine(out, "");
  table.Print(out);
}

void PrintRequestList(FILE* out, const job::Server& server, const Requests& requests) {
  Table table({"ID", ">LATENCY", "STATUS", "REQUEST", ">LARGEST", "PART"});
  for (const job::ServedRequest* request : requests) {
    const job::Part part = request->parts.empty() ? job::Part{} : request->parts.front();
    table.AddRow({server.IdOf(*request), FormatDuration(request->length()), StatusOf(*request),
                  request->Label(), FormatDuration(part.time),
                  explain::DescribePart(server, *request, part)});
  }
  PrintLine(out, "");
  table.Print(out);
}

void PrintRequest(FILE* out, const job::Server& server, const job::ServedRequest& request) {
  const job::Route& route = server.routes[request.route];
  PrintLine(out,
            fmt::format("{} {} {} (p50 of {} is {})", request.Label(),
                        request.is_unfinished() ? "has been open for" : "took",
                        FormatDuration(request.length()), route.name,
                        FormatDuration(server.LatencyAt(route, 0.5))),
            Style::kBold);
  const std::string& trace_id = request.record->facts.trace_id;
  PrintLine(out, fmt::format("id {}, status {}{}{}", server.IdOf(request), StatusOf(request),
                             trace_id.empty() ? "" : ", trace ", trace_id));
  if (const auto& own = request.generation) {
    PrintLine(
        out, fmt::format("{} in and {} out; queued in the engine for {}, first token after {}, "
                         "longest gap {}, {}",
                         Plural(own->prompt_tokens, "token"), FormatCount(own->output_tokens),
                         FormatDuration(own->queued),
                         own->first_token ? FormatDuration(own->lead + *own->first_token) : "none",
                         FormatDuration(own->longest_gap), Plural(own->preemptions, "preemption")));
  }
  Table table({">TIME", ">SHARE", "STATE", "WHAT"});
  // The model's Python and its ops are parts of their own, and read alike.
  std::map<std::pair<job::State, std::string>, int64_t> times;
  for (const job::Part& part : request.parts)
    times[{part.state, explain::DescribePart(server, request, part)}] += part.time;
  std::vector<std::pair<std::pair<job::State, std::string>, int64_t>> rows(times.begin(),
                                                                           times.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second; });
  int64_t rest = 0;
  for (const auto& [what, time] : rows) {
    if (time < request.length() / 100) {
      rest += time;
      continue;
    }
    table.AddRow({FormatDuration(time), explain::Percent(time, request.length()),
                  std::string(job::NameOf(what.first).key), what.second});
  }
  if (rest > 0)
    table.AddRow({FormatDuration(rest), explain::Percent(rest, request.length()), "", "the rest"});
  PrintLine(out, "");
  table.Print(out);
}

void AddServer(JsonWriter& json, const job::Server& server, const Requests& requests) {
  json.Object([&] {
    json.Key("routes").Objects(server.routes, [&](const job::Route& route) {
      json.Key("route").Add(route.name).Key("count").Add(route.count);
      json.Key("failed").Add(route.failed).Key("unfinished").Add(route.unfinished);
      for (const auto& [key, quantile] : kQuantiles) {
        json.Key(key);
        route.requests.empty() ? json.Null() : json.Time(server.LatencyAt(route, quantile));
      }
      AddStates(json.Key("usual_us"), MeanStates(server, explain::FasterHalfOf(route)));
      AddStates(json.Key("slowest_us"), MeanStates(server, explain::TailOf(server, route)));
    });
    json.Key("requests").Objects(requests, [&](const job::ServedRequest* each) {
      AddRequest(json, server, *each);
    });
  });
}

}  // namespace tracerd::output
