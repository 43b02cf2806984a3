#include <fmt/format.h>

#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/requests_output.h"
#include "client/output/terminal.h"
#include "trace/job/survey.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string id;
  size_t top = 10;
  bool json = false;
};

// By its id if one has that. Otherwise by its trace, its engine's id, its path, or that one's end.
output::Requests Find(const job::Server& server, const std::string& id) {
  output::Requests exact;
  output::Requests loose;
  for (const job::ServedRequest* request : output::SlowestRequests(server, 0)) {
    const std::string label = request->Label();
    if (server.IdOf(*request) == id) exact.push_back(request);
    if (request->record->facts.trace_id == id || label == id || label.ends_with(' ' + id) ||
        label.ends_with('/' + id) || (request->generation && request->generation->id == id)) {
      loose.push_back(request);
    }
  }
  return exact.empty() ? loose : exact;
}

absl::Status ShowRequests(const Flags& flags) {
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  std::deque<job::Reader> readers(traces.begin(), traces.end());
  const job::Server server =
      job::ReadServer(readers, job::FindRanks(readers, OnEachCore), job::SpanRequests::kAll);
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  output::Requests shown =
      flags.id.empty() ? output::SlowestRequests(server, flags.top) : Find(server, flags.id);
  if (flags.top != 0) shown.resize(std::min(shown.size(), flags.top));
  if (shown.empty() && !flags.id.empty()) {
    return absl::NotFoundError(fmt::format(
        "no request has the id, trace id or path \"{}\". Leave out --id to list the slowest.",
        flags.id));
  }
  if (flags.json) {
    JsonWriter json;
    output::AddServer(json, server, shown);
    std::puts(json.Take().c_str());
  } else if (server.requests.empty()) {
    output::Inform(
        "the trace has no requests. Those of uvicorn and gunicorn are found; mark others with "
        "tracerd.request.");
  } else if (flags.id.empty()) {
    output::PrintRoutes(stdout, server);
    output::PrintStates(stdout, server);
    output::PrintRequestList(stdout, server, shown);
  } else {
    for (const job::ServedRequest* request : shown) {
      if (request != shown.front()) output::PrintLine(stdout, "");
      output::PrintRequest(stdout, server, *request);
    }
  }
  return absl::OkStatus();
}

}  // namespace

void AddRequestsCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "requests",
      .purpose = "Show a server's requests by route, or where one's time went",
      .examples =
          "  tracectl requests t.trd\n"
          "  tracectl requests t.trd --id 4121-17"};
  auto [command, flags] = line.Add(kHelp, ShowRequests);
  flags::AddTraces(command, flags.traces);
  command.AddText("--id", "ID", flags.id, "Divide the request with this id, trace id or path");
  command.AddCount("--top", flags.top, "List this many of the slowest; 0 for all");
  command.AddJson(flags.json);
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
