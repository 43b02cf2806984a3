#include "client/output/efficiency_output.h"

#include <fmt/format.h>

#include "base/statistics.h"
#include "client/output/terminal.h"
#include "trace/explain/wording.h"

namespace tracerd::output {
namespace {

constexpr double kLargeOp = 0.01;

std::vector<job::OpWork> LargeOpsOf(const job::Efficiency& efficiency) {
  std::vector<job::OpWork> ops = efficiency.ops;
  std::erase_if(
      ops, [&](const job::OpWork& op) { return !efficiency.profile->Matters(op.time, kLargeOp); });
  return ops;
}

std::optional<double> IfKnown(double value) {
  return value > 0 ? std::optional(value) : std::nullopt;
}

std::string NameOf(model::Precision precision) {
  return std::string(model::kPrecisionNames[static_cast<size_t>(precision)]);
}

}  // namespace

void PrintEfficiency(FILE* out, const job::Efficiency& efficiency) {
  constexpr size_t kMostRows = 8;
  constexpr size_t kLongestName = 100;
  std::vector<job::OpWork> ops = LargeOpsOf(efficiency);
  ops.resize(std::min(ops.size(), kMostRows));
  if (std::ranges::all_of(ops, [](const job::OpWork& op) { return op.flops + op.bytes == 0; }))
    return;
  const auto rate = [](double value, const char* unit) {
    return value > 0 ? explain::FormatRate(value, unit) : "-";
  };
  const auto share = [](std::optional<double> value) {
    return value ? fmt::format("{:.0f}%", 100 * *value) : "-";
  };
  Table table({">SHARE", ">COMPUTE", ">OF PEAK", ">MEMORY", ">OF PEAK", "TYPE", "LINE", "OP"});
  for (const job::OpWork& op : ops) {
    table.AddRow({explain::Percent(Scaled(op.time, efficiency.share_in_steps),
                                   efficiency.profile->judged_time),
                  rate(op.FlopsASecond(), "FLOP"), share(efficiency.ShareOfFlops(op)),
                  rate(op.BytesASecond(), "B"), share(efficiency.ShareOfBytes(op)),
                  NameOf(op.precision), job::ShortPlace(op.place),
                  (op.name + ' ' + op.shapes).substr(0, kLongestName)});
  }
  PrintLine(out, "");
  PrintLine(
      out, "the largest ops" + (efficiency.peaks.gpu.empty() ? "" : " on " + efficiency.peaks.gpu));
  table.Print(out);
}

void AddEfficiency(JsonWriter& json, const job::Efficiency& efficiency) {
  json.Key("rank").Add(efficiency.profile->rank).Key("gpu").TextOrNull(efficiency.peaks.gpu);
  json.Key("flops").Add(efficiency.flops).Key("utilisation").Add(efficiency.utilisation);
  json.Key("ops").Objects(LargeOpsOf(efficiency), [&](const job::OpWork& op) {
    json.Key("name").Add(op.name).Key("shapes").TextOrNull(op.shapes);
    json.Key("file").TextOrNull(op.place.file);
    json.Key("line").Add(op.place.empty() ? std::nullopt : std::optional(op.place.line));
    json.Key("precision").TextOrNull(NameOf(op.precision));
    json.Key("calls").Add(op.calls).Key("time_us").Time(op.time);
    json.Key("flops_per_s").Add(IfKnown(op.FlopsASecond()));
    json.Key("share_of_peak_flops").Add(efficiency.ShareOfFlops(op));
    json.Key("bytes_per_s").Add(IfKnown(op.BytesASecond()));
    json.Key("share_of_peak_bytes").Add(efficiency.ShareOfBytes(op));
  });
  json.Key("collectives").Objects(efficiency.collectives, [&](const job::BusBandwidth& each) {
    json.Key("name").Add(model::CollectiveName(each.kind)).Key("ranks").Add(each.ranks);
    json.Key("count").Add(each.count).Key("time_us").Time(each.time);
    json.Key("bus_bytes_per_s").Add(each.BytesASecond());
    json.Key("may_hold_waits").Add(each.may_hold_waits);
  });
}

}  // namespace tracerd::output
