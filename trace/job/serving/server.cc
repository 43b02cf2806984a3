#include "trace/job/serving/server.h"

#include <cmath>

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/analysis/outliers.h"
#include "trace/job/reader.h"
#include "trace/job/serving/account.h"
#include "trace/job/serving/batches.h"

namespace tracerd::job {
namespace {

using analysis::RequestRecord;

constexpr size_t kMaxRoutes = 512;
constexpr size_t kFewestSpans = 10;

void ReadProcesses(Reader& reader, std::span<const RankProfile> profiles, SpanRequests spans,
                   Server& server) {
  store::Trace& trace = reader.trace();
  const bool has_requests = std::ranges::any_of(trace.tracks(), [](const model::Track& track) {
    return model::RoleOfTrack(track) == model::Role::kRequest;
  });
  for (uint32_t index = 0; index < trace.processes().size(); ++index) {
    const auto profile = std::ranges::find_if(profiles, [&](const RankProfile& each) {
      return each.reader == &reader && each.process == index;
    });
    const bool has_events = analysis::HasServingEvents(trace, index);
    const bool takes_spans =
        !has_requests && profile != profiles.end() && !profile->trains &&
        (has_events || (spans == SpanRequests::kAll && !profile->requests.empty()));
    if (!has_events && !takes_spans) continue;
    analysis::ServingRecords records = analysis::ReadServingRecords(trace, index);
    if (takes_spans) analysis::TakeSpansAsRequests(trace, index, records);
    const bool is_too_few = takes_spans && spans == SpanRequests::kOnlyInTasks &&
                            records.requests.size() < kFewestSpans;
    if (!records.requests.empty() && !is_too_few)
      server.processes.push_back({&reader, index, std::move(records)});
  }
}

// An engine's request is part of the one that holds it and ends with it, in any process of the
// trace. `outer` is in order of end.
uint32_t FindOuter(const RequestRecord& inner, const Reader* reader, const Server& server,
                   const std::vector<uint32_t>& outer, std::vector<bool>& is_taken) {
  constexpr int64_t kSlack = 20'000'000;
  constexpr int64_t kLongestEnding = 2'000'000'000;
  constexpr int kMostTried = 512;
  // It may wait long before the engine gets it, but not once that has done.
  constexpr double kWeightOfEnd = 20;
  uint32_t best = kNoIndex;
  double least = 0;
  auto next = std::ranges::partition_point(
      outer, [&](uint32_t each) { return server.requests[each].end < inner.end - kSlack; });
  for (int i = 0; next != outer.end() && i < kMostTried; ++next, ++i) {
    const ServedRequest& request = server.requests[*next];
    if (request.end - inner.end > kLongestEnding) break;
    if (is_taken[*next] || request.start > inner.start ||
        server.processes[request.process].reader != reader) {
      continue;
    }
    const double distance = static_cast<double>(inner.start - request.start) +
                            kWeightOfEnd * static_cast<double>(std::abs(request.end - inner.end));
    if (best == kNoIndex || distance < least) best = *next;
    if (best == *next) least = distance;
  }
  if (best != kNoIndex) is_taken[best] = true;
  return best;
}

// Gives, for each process, the place of each of its records in the server's requests.
std::vector<std::vector<uint32_t>> ListRequests(Server& server) {
  std::vector<std::vector<uint32_t>> indexes(server.processes.size());
  const auto add = [&](uint32_t process, const RequestRecord& record) {
    ServedRequest& request = server.requests.emplace_back();
    static_cast<Interval&>(request) = record;
    request.process = process;
    request.record = &record;
    return static_cast<uint32_t>(server.requests.size() - 1);
  };
  std::vector<uint32_t> outer;
  for (uint32_t process = 0; process < indexes.size(); ++process) {
    for (const RequestRecord& record : server.processes[process].records.requests) {
      indexes[process].push_back(record.facts.is_engines() ? kNoIndex : add(process, record));
      if (!record.facts.is_engines()) outer.push_back(indexes[process].back());
    }
  }
  std::ranges::sort(outer, {}, [&](uint32_t each) { return server.requests[each].end; });
  std::vector<bool> is_taken(outer.size());
  for (uint32_t process = 0; process < indexes.size(); ++process) {
    const ServingProcess& own = server.processes[process];
    for (size_t i = 0; i < own.records.requests.size(); ++i) {
      const RequestRecord& record = own.records.requests[i];
      if (!record.facts.is_engines()) continue;
      indexes[process][i] = FindOuter(record, own.reader, server, outer, is_taken);
      if (indexes[process][i] == kNoIndex && record.facts.kind == model::RequestKind::kEngine)
        indexes[process][i] = add(process, record);
    }
  }
  return indexes;
}

// A socket takes connections before its server has started.
void MarkEarlyArrivals(Server& server) {
  constexpr int64_t kShortestStart = 100'000'000;
  const auto is_early = [&](const ServedRequest& request) {
    const analysis::ServingRecords& records = server.processes[request.process].records;
    return !records.turns.empty() && records.requests.front().facts.key == 1 &&
           request.record->facts.kind == model::RequestKind::kHttp &&
           request.start < records.turns.front().start - kShortestStart;
  };
  if (std::ranges::all_of(server.requests, is_early)) return;
  for (ServedRequest& request : server.requests) {
    request.is_warm_up = is_early(request);
    request.is_judged &= !request.is_warm_up;
  }
}

// The first request of a route loads code and fills caches.
void MarkWarmUp(Route& route, Server& server) {
  constexpr size_t kFewest = 5;
  if (route.requests.size() < kFewest) return;
  const auto first = std::ranges::min_element(
      route.requests, {}, [&](uint32_t each) { return server.requests[each].start; });
  ServedRequest& request = server.requests[*first];
  const bool is_servers_first = request.record->facts.key <= server.routes.size() + kFewest;
  if (!is_servers_first || request.length() < 2 * server.LatencyAt(route, 0.5) ||
      request.size() > 2 * route.usual_size) {
    return;
  }
  request.is_warm_up = true;
  request.is_judged = false;
  route.requests.erase(first);
}

void ListRoutes(Server& server) {
  std::map<std::string_view, Route> routes;
  for (uint32_t index = 0; index < server.requests.size(); ++index) {
    ServedRequest& request = server.requests[index];
    const std::string& name = request.record->route;
    const std::string_view key = routes.size() < kMaxRoutes || routes.contains(name)
                                     ? std::string_view(name)
                                     : "(other routes)";
    Route& route = routes[key];
    route.name = key;
    route.requests.push_back(index);
    request.is_judged &=
        (request.record->flags & (model::Event::kUnfinished | model::Event::kCut)) == 0;
    ++route.count;
    route.failed += request.has_failed() ? 1 : 0;
    route.unfinished += request.is_unfinished() ? 1 : 0;
    if (request.is_judged) route.time += request.length();
  }
  for (auto& [name, route] : routes) server.routes.push_back(std::move(route));
  std::ranges::stable_sort(server.routes, std::greater(), &Route::time);
  for (uint32_t index = 0; index < server.routes.size(); ++index) {
    Route& route = server.routes[index];
    std::vector<int64_t> sizes;
    for (const uint32_t each : route.requests) {
      server.requests[each].route = index;
      sizes.push_back(server.requests[each].size());
    }
    route.usual_size = Median(std::move(sizes));
    std::erase_if(route.requests, [&](uint32_t each) { return !server.requests[each].is_judged; });
    std::ranges::stable_sort(route.requests, {},
                             [&](uint32_t each) { return server.requests[each].length(); });
    MarkWarmUp(route, server);
  }
}

void FindBottleneck(const Workload& workload, Server& server) {
  constexpr std::array kNames = {"the event loop", "a pool's thread", "a worker",
                                 "the batching thread", "the engine"};
  const Route& main = server.routes.front();
  Interval traffic{model::kMaxTime, -model::kMaxTime};
  for (const uint32_t each : main.requests) {
    traffic = {std::min(traffic.start, server.requests[each].start),
               std::max(traffic.end, server.requests[each].end)};
  }
  if (main.requests.empty()) return;
  for (const WorkLane& lane : workload.lanes) {
    const double share = Ratio(analysis::Overlap(lane.works, traffic), traffic.length());
    if (share <= server.bottleneck.share) continue;
    std::vector<std::pair<double, double>> lengths;
    lengths.reserve(lane.works.size());
    for (const Work& work : lane.works) lengths.emplace_back(work.length(), work.length());
    const bool runs_batches =
        lane.kind == WorkLane::Kind::kPool && std::ranges::any_of(lane.works, [](const Work& work) {
          return work.request == kNoIndex && !work.members.empty();
        });
    server.bottleneck = {
        kNames[static_cast<size_t>(runs_batches ? WorkLane::Kind::kBatches : lane.kind)], share,
        static_cast<int64_t>(WeightedMedian(std::move(lengths)).value_or(0)),
        lane.kind == WorkLane::Kind::kLoop};
  }
}

void CountLongActivities(const std::deque<Workload>& workloads, Server& server) {
  const auto count = [&](uint32_t activity, int64_t time) {
    server.activities[activity].time += time;
    if (time >= kLongActivity) server.activities[activity].long_times.push_back(time);
  };
  for (const ServedRequest& request : server.requests) {
    for (const Part& part : request.parts) {
      if (server.activities[part.activity].state == part.state && !request.is_warm_up)
        count(part.activity, part.time);
    }
  }
  for (const Workload& workload : workloads) {
    for (const WorkLane& lane : workload.lanes) {
      for (const Work& work : lane.works) {
        // A request's task may go on after its response.
        if (work.request != kNoIndex &&
            work.end - server.requests[work.request].end < kLongActivity)
          continue;
        for (const Piece& piece : work.pieces) count(piece.activity, piece.time);
        for (const ThreadWait& wait : work.waits) count(wait.activity, wait.length());
      }
    }
  }
}

// A flight recorder keeps its slowest requests for longer than what they did.
bool IsForgotten(const ServedRequest& request, const ServingProcess& process) {
  const std::vector<Interval> coverage = process.reader->trace().CoverageOf(process.index, "spans");
  return !coverage.empty() && request.end < coverage.front().start;
}

}  // namespace

const model::Process& ServingProcess::description() const {
  return reader->trace().processes()[index];
}

std::string ServedRequest::Label() const {
  return analysis::RequestLabel(record->route, model::Args(record->args));
}

TimeByState ServedRequest::States() const {
  TimeByState states;
  for (const Part& part : parts) states[part.state] += part.time;
  return states;
}

std::string Server::IdOf(const ServedRequest& request) const {
  const std::string given =
      analysis::RequestName("", model::Args(request.record->args).Named("id").coded());
  return !given.empty() ? given.substr(1)
                        : std::to_string(processes[request.process].description().pid) + '-' +
                              std::to_string(request.record->facts.key);
}

std::string Server::NameOf(const ServedRequest& request) const {
  const std::string label = request.Label();
  return label == request.record->route ? label + " #" + IdOf(request) : label;
}

const ServedRequest& Server::At(const Route& route, double quantile) const {
  const auto rank =
      static_cast<size_t>(std::ceil(quantile * static_cast<double>(route.requests.size())));
  return requests[route.requests[std::clamp<size_t>(rank, 1, route.requests.size()) - 1]];
}

double Server::Rate() const {
  Interval starts{model::kMaxTime, -model::kMaxTime};
  int64_t count = 0;
  for (const uint32_t each :
       routes.empty() ? std::span<const uint32_t>() : routes.front().requests) {
    starts = {std::min(starts.start, requests[each].start),
              std::max(starts.end, requests[each].start)};
    ++count;
  }
  return count > 1 ? 1e9 * Ratio(count - 1, starts.length()) : 0;
}

Server ReadServer(std::deque<Reader>& readers, std::span<const RankProfile> profiles,
                  SpanRequests spans) {
  Server server;
  for (Reader& reader : readers) ReadProcesses(reader, profiles, spans, server);
  std::vector<std::vector<uint32_t>> indexes = ListRequests(server);
  if (server.requests.empty()) return server;
  ActivityTable activities(server.activities);
  std::deque<Workload> workloads;
  for (size_t i = 0; i < indexes.size(); ++i)
    workloads.emplace_back(server.processes[i], std::move(indexes[i]), activities);
  Timelines timelines(server.requests.size());
  for (size_t i = 0; i < timelines.size(); ++i) {
    ServedRequest& request = server.requests[i];
    if (!request.record->turns.empty()) {
      timelines[i] = workloads[request.process].TimelineOf(*request.record, activities);
    } else if (request.record->facts.is_engines() &&
               !IsForgotten(request, server.processes[request.process])) {
      timelines[i].gaps.push_back({request});
    } else {
      request.parts = {{State::kUnrecorded, false, 0, kNoIndex, request.length()}};
      request.is_judged = !IsForgotten(request, server.processes[request.process]);
    }
  }
  for (Workload& workload : workloads) LinkToldBatches(workload, server, timelines);
  MarkEarlyArrivals(server);
  ListRoutes(server);
  for (Workload& workload : workloads) {
    server.has_rule_batches |= LinkBatchesByRule(workload, timelines, activities);
    MarkOversizedWork(workload, server);
    FindBottleneck(workload, server);
  }
  for (uint32_t i = 0; i < timelines.size(); ++i)
    KeepAccount(workloads[server.requests[i].process], timelines[i], i, server, activities);
  for (uint32_t i = 0; i < timelines.size(); ++i) FollowLocks(timelines[i], i, server);
  CountLongActivities(workloads, server);
  return server;
}

bool IsServer(const Server& server, std::span<const RankProfile> profiles) {
  return !server.requests.empty() && std::ranges::none_of(profiles, &RankProfile::trains);
}

}  // namespace tracerd::job
