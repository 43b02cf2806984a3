#include "trace/query/requests.h"

#include "trace/job/serving/server.h"
#include "trace/job/survey.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

Cell Flag(bool is_set) { return int64_t{is_set ? 1 : 0}; }

void AddGeneration(const std::optional<job::Generation>& own, RowWriter& rows) {
  if (!own) {
    rows.Add({{}, {}, {}, {}, {}, {}, {}});
    return;
  }
  rows.Add({own->prompt_tokens, own->output_tokens, Microseconds(own->queued),
            own->first_token ? Microseconds(own->lead + *own->first_token) : Cell(),
            Microseconds(own->median_gap), Microseconds(own->longest_gap), own->preemptions});
}

void Fill(store::Trace& trace, const TableTarget& target) {
  std::deque<job::Reader> readers;
  readers.emplace_back(trace);
  const job::Server server =
      job::ReadServer(readers, job::FindRanks(readers), job::SpanRequests::kAll);
  RowWriter rows(trace, target);
  for (const job::ServedRequest& request : server.requests) {
    const model::RequestFacts& facts = request.record->facts;
    const model::Args args(request.record->args);
    const job::Part main = request.parts.empty() ? job::Part{} : request.parts.front();
    const job::Place& place = server.activities[main.activity].place;
    const std::string id = server.IdOf(request);
    const std::string line = place.empty() ? "" : place.file + ':' + std::to_string(place.line);
    const bool is_behind =
        main.culprit != job::kNoIndex && &server.requests[main.culprit] != &request;
    const std::string behind = is_behind ? server.IdOf(server.requests[main.culprit]) : "";
    rows.Begin(server.processes[request.process].index)
        .Add({std::string_view(id), std::string_view(server.routes[request.route].name),
              TextOrNull(args.Named("path").text()), IdOrNull(facts.status),
              TextOrNull(facts.trace_id), request.start,
              Microseconds(request.start - target.origin), Microseconds(request.length()),
              facts.status != 0 ? Microseconds(facts.first_byte) : Cell(),
              Flag(request.has_failed()), Flag(request.is_unfinished()), Flag(request.is_warm_up),
              TextOrNull(line), TextOrNull(behind)});
    for (const int64_t time : request.States().times) rows.Add({Microseconds(time)});
    AddGeneration(request.generation, rows);
    rows.AddArgs(args).End();
  }
}

}  // namespace

TableDefinition RequestsTable() {
  std::string columns =
      std::string(kProcessColumns) +
      "id TEXT, route TEXT, path TEXT, status INTEGER, trace_id TEXT, "
      "start_ns INTEGER, start_us REAL, dur_us REAL, first_byte_us REAL, "
      "failed INTEGER, unfinished INTEGER, warm_up INTEGER, line TEXT, behind TEXT";
  for (const job::CauseName& state : job::kStateNames)
    columns.append(", ").append(state.key).append("_us REAL");
  return {"requests",
          columns +
              ", prompt_tokens INTEGER, output_tokens INTEGER, engine_queue_us REAL, "
              "first_token_us REAL, token_gap_us REAL, longest_gap_us REAL, preemptions INTEGER, "
              "args TEXT",
          Fill};
}

}  // namespace tracerd::query
