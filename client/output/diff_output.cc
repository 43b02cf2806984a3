#include "client/output/diff_output.h"

#include <algorithm>

#include "base/json_writer.h"
#include "client/output/terminal.h"
#include "trace/explain/wording.h"

namespace tracerd::output {
namespace {

std::string Calls(const diff::Change& change) {
  const std::string before = fmt::format("{:.4g}", change.calls_before);
  const std::string after = fmt::format("{:.4g}", change.calls_after);
  return before == after ? before : before + " -> " + after;
}

void PrintTable(const diff::StepDiff& diff, diff::DiffBy by, const char* title) {
  constexpr size_t kRows = 6;
  Table table({">CHANGE", ">NOISE", ">BEFORE", ">AFTER", ">CALLS", "ON", title});
  size_t rows = 0;
  for (const diff::Change& change : diff.changes) {
    if (change.by != by || ++rows > kRows) continue;
    table.AddRow({(change.delta() > 0 ? "+" : "-") + FormatDuration(std::abs(change.delta())),
                  FormatDuration(change.noise), FormatDuration(change.before),
                  FormatDuration(change.after), Calls(change), change.on_gpu ? "GPU" : "host",
                  by == diff::DiffBy::kLine
                      ? fmt::format("{}:{}", change.place.file, change.place.line)
                      : change.name});
  }
  if (rows == 0) return;
  PrintLine(stdout, "");
  table.Print(stdout);
  if (rows > kRows) {
    PrintLine(stdout, fmt::format("and {} more; --json has all", rows - kRows), Style::kDim);
  }
}

void PrintRoute(const diff::StepDiff& route) {
  PrintLine(stdout, route.kind + ": " + route.text, Style::kBold);
  PrintLine(stdout,
            fmt::format("from {} and {}, without waits for a core", FormatCount(route.steps_before),
                        Plural(route.steps_after, "request")),
            Style::kDim);
  Table table({"", ">BEFORE", ">AFTER"});
  for (const diff::Percentile& each : route.percentiles) {
    table.AddRow({fmt::format("p{}", each.percent), FormatDuration(each.before),
                  FormatDuration(each.after)});
  }
  PrintLine(stdout, "");
  table.Print(stdout);
}

void AddChange(JsonWriter& json, const diff::Change& change) {
  json.Key("by").Add(diff::kDiffByNames[static_cast<size_t>(change.by)]);
  json.Key("name").TextOrNull(change.name).Key("file").TextOrNull(change.place.file);
  json.Key("line").Add(change.place.empty() ? std::nullopt : std::optional(change.place.line));
  json.Key("on_gpu").Add(change.on_gpu).Key("change_us").Time(change.delta());
  json.Key("before_us").Time(change.before).Key("after_us").Time(change.after);
  json.Key("noise_us").Time(change.noise);
  json.Key("calls_before").Add(change.calls_before).Key("calls_after").Add(change.calls_after);
}

}  // namespace

void PrintDiff(const diff::Diff& diff) {
  if (diff.kinds.empty()) PrintLine(stdout, kNothingToCompare);
  for (const diff::StepDiff& kind : diff.kinds) {
    if (&kind != &diff.kinds.front()) PrintLine(stdout, "");
    if (!kind.percentiles.empty()) {
      PrintRoute(kind);
      continue;
    }
    PrintLine(stdout, diff.kinds.size() > 1 ? kind.kind + ": " + kind.text : kind.text,
              Style::kBold);
    PrintLine(stdout,
              fmt::format("per step, from {} and {} after warm-up", FormatCount(kind.steps_before),
                          Plural(kind.steps_after, "step")),
              Style::kDim);
    PrintTable(kind, diff::DiffBy::kOp, "OP");
    PrintTable(kind, diff::DiffBy::kKernel, "KERNEL");
    PrintTable(kind, diff::DiffBy::kModule, "MODULE");
    PrintTable(kind, diff::DiffBy::kLine, "LINE");
  }
  if (!diff.notes.empty()) PrintLine(stdout, "");
  for (const std::string& note : diff.notes) PrintLine(stdout, "note: " + note, Style::kDim);
}

void PrintDiffAsJson(const diff::Diff& diff) {
  JsonWriter json;
  json.Object([&] {
    json.Key("text").Add(diff.kinds.empty() ? kNothingToCompare : diff.kinds.front().text);
    json.Key("changed").Add(
        std::any_of(diff.kinds.begin(), diff.kinds.end(),
                    [](const diff::StepDiff& kind) { return kind.change != 0; }));
    json.Key("inconclusive").Add(std::ranges::any_of(diff.kinds, &diff::StepDiff::is_inconclusive));
    json.Key("kinds").Objects(diff.kinds, [&](const diff::StepDiff& kind) {
      json.Key("name").Add(kind.kind).Key("text").Add(kind.text);
      json.Key("steps_before").Add(kind.steps_before).Key("steps_after").Add(kind.steps_after);
      json.Key("before_us").Time(kind.before).Key("after_us").Time(kind.after);
      json.Key("change_us").Time(kind.change).Key("share").Add(kind.share);
      json.Key("largest_share")
          .Add(kind.largest_share)
          .Key("inconclusive")
          .Add(kind.is_inconclusive);
      json.Key("pace").Add(kind.pace).Key("module").TextOrNull(kind.module);
      json.Key("percentiles").Objects(kind.percentiles, [&](const diff::Percentile& each) {
        json.Key("percent").Add(each.percent);
        json.Key("before_us").Time(each.before).Key("after_us").Time(each.after);
      });
      json.Key("rows").Objects(kind.changes,
                               [&](const diff::Change& each) { AddChange(json, each); });
    });
    json.Key("notes").Values(diff.notes);
  });
  std::puts(json.Take().c_str());
}

}  // namespace tracerd::output
