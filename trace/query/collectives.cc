#include "trace/query/collectives.h"

#include <absl/strings/ascii.h>

#include <array>

#include "trace/analysis/nesting.h"
#include "trace/model/args_json.h"
#include "trace/query/row_writer.h"

namespace tracerd::query {
namespace {

// torch names their spans "backend:collective".
constexpr std::array<std::string_view, 6> kBackends = {"nccl", "gloo", "mpi",
                                                       "ucc",  "xccl", "hccl"};

// A name stands for the first of these that it holds, if case and underscores are ignored.
constexpr std::array<std::string_view, 12> kCollectives = {
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "barrier",
    "send_recv",  "send",       "recv",           "reduce",     "gather",    "scatter"};

// As torch spells its scalar types.
constexpr std::array<std::pair<std::string_view, int64_t>, 12> kTypeBytes = {{{"Bool", 1},
                                                                              {"Byte", 1},
                                                                              {"Char", 1},
                                                                              {"Float8_e4m3fn", 1},
                                                                              {"Float8_e5m2", 1},
                                                                              {"Short", 2},
                                                                              {"Half", 2},
                                                                              {"BFloat16", 2},
                                                                              {"Int", 4},
                                                                              {"Float", 4},
                                                                              {"Long", 8},
                                                                              {"Double", 8}}};

std::string Squeezed(std::string_view name) {
  std::string text = absl::AsciiStrToLower(std::string(name));
  std::erase(text, '_');
  return text;
}

std::string_view CollectiveIn(std::string_view name) {
  const std::string text = Squeezed(name);
  for (const std::string_view collective : kCollectives) {
    if (text.find(Squeezed(collective)) != std::string::npos) return collective;
  }
  return {};
}

std::string_view BackendOfSpan(std::string_view name) {
  const std::string_view prefix = name.substr(0, name.find(':'));
  const bool is_known = std::find(kBackends.begin(), kBackends.end(), prefix) != kBackends.end();
  return is_known && prefix != name && name.find("::") == std::string_view::npos ? prefix : "";
}

Cell BytesOf(std::optional<int64_t> elements, std::string_view type) {
  for (const auto& [name, bytes] : kTypeBytes) {
    int64_t total = 0;
    if (elements && name == type && !__builtin_mul_overflow(*elements, bytes, &total)) return total;
  }
  return {};
}

// `args` are those that torch gives record_param_comms, and in newer versions the kernel.
void EndRow(RowWriter& rows, std::string_view backend, std::string_view fallback_name,
            std::string_view args) {
  std::string_view collective = CollectiveIn(model::Args(args)[model::Key::kCollectiveName].text());
  if (collective.empty()) collective = CollectiveIn(fallback_name);
  const std::optional<int64_t> elements = model::Args(args)[model::Key::kInputElements].integer();
  const std::string type = model::TextOrJson(model::Args(args)[model::Key::kDtype]);
  const std::string group = model::TextOrJson(model::Args(args)[model::Key::kGroupName]);
  rows.Add({backend, TextOrNull(collective), NumberOrNull(elements), TextOrNull(type),
            BytesOf(elements, type), TextOrNull(group),
            NumberOrNull(model::Args(args)[model::Key::kGroupSize].integer())})
      .End();
}

void AddSpans(store::Trace& trace, RowWriter& rows, const model::Track& track,
              const model::EventBlock& block) {
  const std::vector<analysis::Nesting> nesting =
      analysis::MeasureNesting(block, model::SetOf(model::EventKind::kOp, model::EventKind::kSpan));
  for (size_t i = 0; i < block.events.size(); ++i) {
    const model::Event& span = block.events[i];
    if (!model::IsHostSpan(span.kind) || span.Has(model::Event::kContinues)) continue;
    const std::string& name = trace.strings()[span.name];
    const std::string_view backend = BackendOfSpan(name);
    if (backend.empty()) continue;
    const model::Event& outer = nesting[i].op >= 0 ? block.events[nesting[i].op] : span;
    const bool is_described = trace.strings()[outer.name] == "record_param_comms";
    rows.Begin(track.process).Add({std::string_view("host"), rows.Name(span.name)}).AddTimes(span);
    EndRow(rows, backend, name, block.args[(is_described ? outer : span).args]);
  }
}

void AddKernels(store::Trace& trace, RowWriter& rows, const model::Track& track,
                const model::EventBlock& block, std::span<const model::Link> links) {
  for (size_t i = 0; i < block.events.size(); ++i) {
    const model::Event& kernel = block.events[i];
    const std::string& name = trace.strings()[kernel.name];
    if (!name.starts_with("nccl") && !name.starts_with("rccl")) continue;
    const model::Link& link = links[i];
    rows.Begin(track.process).Add({std::string_view("device"), rows.Name(kernel.name)});
    rows.AddTimes(kernel, link);
    std::string_view args = block.args[kernel.args];
    if (!model::Args(args)[model::Key::kCollectiveName] && link.Has(model::Link::kHasOp)) {
      args = rows.correlator().ArgsOfOp(track.process, link.op_id);
    }
    // An all-to-all runs as a SendRecv kernel, so the span around the launch knows better.
    const std::string& span = trace.strings()[link.span_name];
    EndRow(rows, "nccl", BackendOfSpan(span).empty() ? name : span, args);
  }
}

void Fill(store::Trace& trace, const TableTarget& target) {
  RowWriter rows(trace, target);
  rows.ForEachBlock({model::TrackKind::kThread, model::TrackKind::kStream},
                    [&](const model::Track& track, const model::EventBlock& block, size_t index) {
                      if (track.kind == model::TrackKind::kThread)
                        return AddSpans(trace, rows, track, block);
                      AddKernels(trace, rows, track, block, rows.LinksOf(block, index));
                    });
}

}  // namespace

TableDefinition CollectivesTable() {
  return {"collectives",
          std::string(kProcessColumns) + "side TEXT, name TEXT, " + kTimeColumns +
              "backend TEXT, collective TEXT, elements INTEGER, dtype TEXT, bytes INTEGER, "
              "group_name TEXT, group_size INTEGER",
          Fill};
}

}  // namespace tracerd::query
