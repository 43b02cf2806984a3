#include "trace/export/otlp_export.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <protozero/pbf_writer.hpp>

#include "trace/job/serving/server.h"
#include "trace/job/survey.h"

namespace tracerd::exporter {
namespace {

using Message = protozero::pbf_writer;
using Field = protozero::pbf_tag_type;

// The numbers in OpenTelemetry's trace.proto, resource.proto and common.proto.
constexpr Field kResourceSpans = 1, kResource = 1, kResourceAttributes = 1, kScopeSpans = 2,
                kScope = 1, kScopeName = 1, kSpans = 2;
constexpr Field kTraceId = 1, kSpanId = 2, kParentId = 4, kName = 5, kKind = 6, kStart = 7,
                kEnd = 8, kAttributes = 9, kStatus = 15, kStatusCode = 3;
constexpr Field kKey = 1, kValue = 2, kText = 1, kBool = 2, kInteger = 3, kReal = 4;
constexpr int kInternal = 1, kServer = 2, kError = 2;
constexpr size_t kTraceIdBytes = 16, kSpanIdBytes = 8;
// Lists in joined messages add up, so a large file is written in pieces.
constexpr size_t kRequestsInAPiece = 1024;

template <typename Any>
void AddAttribute(Message& to, Field field, std::string_view key, const Any& any) {
  Message pair(to, field);
  pair.add_string(kKey, key.data(), key.size());
  Message value(pair, kValue);
  if constexpr (std::is_same_v<Any, bool>) {
    value.add_bool(kBool, any);
  } else if constexpr (std::is_integral_v<Any>) {
    value.add_int64(kInteger, any);
  } else if constexpr (std::is_floating_point_v<Any>) {
    value.add_double(kReal, any);
  } else {
    value.add_string(kText, std::string(any));
  }
}

void AddNamed(Message& span, model::Args args, std::string_view but) {
  for (const model::Member& member : args) {
    const model::Value& value = member.value;
    if (member.key != model::Key::kNamed || member.name == but) continue;
    if (value.type() == model::Type::kText) {
      AddAttribute(span, kAttributes, member.name, value.text());
    } else if (value.boolean()) {
      AddAttribute(span, kAttributes, member.name, value.boolean().value_or(false));
    } else if (value.type() != model::Type::kReal && value.integer()) {
      AddAttribute(span, kAttributes, member.name, value.integer().value_or(0));
    } else if (value.real()) {
      AddAttribute(span, kAttributes, member.name, value.real().value_or(0));
    }
  }
}

// The same trace gives the same ids, so a collector sees a repeated export as such.
std::string MakeId(std::string_view seed, size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(seed.data(), seed.size());
  return {reinterpret_cast<const char*>(&hash), bytes};
}

std::string ReadId(const std::string& digits, size_t bytes) {
  const bool is_valid =
      digits.size() == 2 * bytes && std::ranges::all_of(digits, absl::ascii_isxdigit);
  return is_valid ? absl::HexStringToBytes(digits) : "";
}

double Seconds(int64_t time) { return static_cast<double>(time) / 1e9; }

class ProcessWriter {
 public:
  ProcessWriter(const job::Server& server, const job::ServingProcess& process)
      : server_(server), process_(process), trace_(process.reader->trace()) {
    const analysis::ServingRecords& records = process.records;
    for (analysis::UserSpan& span : analysis::ReadUserSpans(trace_, process.index, records)) {
      if (span.turn != job::kNoIndex && records.turns[span.turn].request != job::kNoIndex)
        spans_[&records.requests[records.turns[span.turn].request]].push_back(std::move(span));
    }
  }

  std::string Write(std::span<const job::ServedRequest* const> requests) {
    const model::Process& who = process_.description();
    std::string bytes;
    Message all(bytes);
    Message of_resource(all, kResourceSpans);
    {
      Message resource(of_resource, kResource);
      AddAttribute(resource, kResourceAttributes, "service.name",
                   who.job.empty() ? "unknown_service" : who.job);
      AddAttribute(resource, kResourceAttributes, "host.name", trace_.HostOf(who));
      AddAttribute(resource, kResourceAttributes, "process.pid", who.pid);
    }
    {
      Message scope(of_resource, kScopeSpans);
      Message(scope, kScope).add_string(kScopeName, "tracerd");
      for (const job::ServedRequest* request : requests) AddRequest(scope, *request);
    }
    of_resource.commit();
    return bytes;
  }

 private:
  struct Ids {
    std::string trace;
    std::string own;
    std::string parent;
  };

  static void Begin(Message& span, const Ids& ids, const std::string& name, model::Interval time) {
    span.add_bytes(kTraceId, ids.trace);
    span.add_bytes(kSpanId, ids.own);
    if (!ids.parent.empty()) span.add_bytes(kParentId, ids.parent);
    span.add_string(kName, name);
    span.add_fixed64(kStart, time.start);
    span.add_fixed64(kEnd, time.end);
  }

  void AddFacts(Message& span, const job::ServedRequest& request) const {
    const analysis::RequestRecord& record = *request.record;
    const auto add = [&](std::string_view key, const auto& value) {
      AddAttribute(span, kAttributes, key, value);
    };
    add("tracerd.request.id", server_.IdOf(request));
    const model::Args args(record.args);
    if (record.facts.kind == model::RequestKind::kHttp) {
      if (const std::string_view method = model::MethodOfRoute(record.route); !method.empty()) {
        add("http.request.method", method);
        add("http.route", record.route.substr(method.size() + 1));
      }
      add("url.path", args.Named("path").text());
    }
    if (record.facts.status != 0) add("http.response.status_code", record.facts.status);
    if (request.is_unfinished()) add("tracerd.unfinished", true);
    AddNamed(span, args, "path");
    const job::TimeByState states = request.States();
    for (size_t i = 0; i < states.times.size(); ++i) {
      if (states.times[i] != 0)
        add(fmt::format("tracerd.seconds.{}", job::kStateNames[i].key), Seconds(states.times[i]));
    }
    if (const auto& own = request.generation) {
      add("gen_ai.usage.input_tokens", own->prompt_tokens);
      add("gen_ai.usage.output_tokens", own->output_tokens);
      if (own->first_token)
        add("gen_ai.server.time_to_first_token", Seconds(own->lead + *own->first_token));
    }
  }

  void AddRequest(Message& scope, const job::ServedRequest& request) {
    const model::RequestFacts& facts = request.record->facts;
    const std::string seed = fmt::format("{} {} {} {}", trace_.HostOf(process_.description()),
                                         process_.description().pid, facts.key, request.start);
    Ids ids{ReadId(facts.trace_id, kTraceIdBytes), MakeId(seed + " span", kSpanIdBytes),
            ReadId(facts.parent_id, kSpanIdBytes)};
    if (ids.trace.empty()) ids.trace = MakeId(seed, kTraceIdBytes);
    {
      Message span(scope, kSpans);
      Begin(span, ids, request.record->route, request);
      span.add_enum(kKind, kServer);
      AddFacts(span, request);
      if (request.has_failed()) Message(span, kStatus).add_enum(kStatusCode, kError);
    }
    const std::vector<analysis::UserSpan>& own = spans_[request.record];
    const auto id_of = [&](size_t i) {
      return MakeId(fmt::format("{} {}", seed, i), kSpanIdBytes);
    };
    const auto is_itself = [&](size_t i) {
      return own[i].event.name == request.record->name && own[i].event.start == request.start;
    };
    for (size_t i = 0; i < own.size(); ++i) {
      if (is_itself(i)) continue;
      const size_t parent = FindParent(own, i);
      Message span(scope, kSpans);
      Begin(span,
            {ids.trace, id_of(i), parent != i && !is_itself(parent) ? id_of(parent) : ids.own},
            trace_.strings()[own[i].event.name], {own[i].event.start, own[i].event.end});
      span.add_enum(kKind, kInternal);
      AddNamed(span, model::Args(own[i].args), "");
      if (own[i].event.Has(model::Event::kRaised))
        Message(span, kStatus).add_enum(kStatusCode, kError);
    }
  }

  // The innermost span that was open in its task, or where that task was made. `index` if none was.
  size_t FindParent(const std::vector<analysis::UserSpan>& spans, size_t index) const {
    constexpr size_t kMostTried = 4096;
    const analysis::ServingRecords& records = process_.records;
    uint32_t task = records.turns[spans[index].turn].task;
    int64_t time = spans[index].event.start;
    for (size_t i = index; i-- > 0 && index - i < kMostTried;) {
      // Spans from before the task began can only be its maker's.
      while (spans[i].event.start < records.turns[records.first_turns[task]].start &&
             records.MakerOf(task) != job::kNoIndex) {
        time = records.turns[records.first_turns[task]].ready;
        task = records.turns[records.MakerOf(task)].task;
      }
      if (records.turns[spans[i].turn].task == task && spans[i].event.start <= time &&
          spans[i].event.end >= time) {
        return i;
      }
    }
    return index;
  }

  const job::Server& server_;
  const job::ServingProcess& process_;
  store::Trace& trace_;
  std::map<const analysis::RequestRecord*, std::vector<analysis::UserSpan>> spans_;
};

}  // namespace

absl::Status ExportOtlp(std::span<store::Trace> traces, const ByteSink& sink,
                        const ExportOptions& /*options*/) {
  std::deque<job::Reader> readers(traces.begin(), traces.end());
  const job::Server server =
      job::ReadServer(readers, job::FindRanks(readers), job::SpanRequests::kAll);
  if (server.requests.empty()) {
    return absl::FailedPreconditionError(
        "OTLP holds requests, and the trace has none. Export to .pftrace or .json, or mark them "
        "with tracerd.request.");
  }
  std::vector<std::vector<const job::ServedRequest*>> by_process(server.processes.size());
  for (const job::ServedRequest& request : server.requests)
    by_process[request.process].push_back(&request);
  for (size_t process = 0; process < by_process.size(); ++process) {
    ProcessWriter writer(server, server.processes[process]);
    for (std::span rest(by_process[process]); !rest.empty();) {
      const size_t count = std::min(rest.size(), kRequestsInAPiece);
      RETURN_IF_ERROR(sink(writer.Write(rest.first(count))));
      rest = rest.subspan(count);
    }
  }
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  return absl::OkStatus();
}

}  // namespace tracerd::exporter
