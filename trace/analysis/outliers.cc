#include "trace/analysis/outliers.h"

#include "trace/model/serving.h"

#include <algorithm>

#include "base/statistics.h"
#include "trace/model/args.h"

namespace tracerd::analysis {
namespace {

// A busy machine's scheduler makes shorter delays of its own.
constexpr int64_t kShortestExcess = 25'000'000;
constexpr int64_t kSpreadsOfAnOutlier = 12;

}  // namespace

std::string RequestName(std::string_view name, std::string_view id) {
  const model::Value value = model::Value::Take(id);
  const std::optional<int64_t> number = value.integer();
  const std::string text =
      number && value.text().empty() ? std::to_string(*number) : std::string(value.text());
  return std::string(name) + (text.empty() ? "" : " ") + text;
}

std::string RequestLabel(std::string_view route, model::Args args) {
  const std::string_view path = args.Named("path").text();
  if (path.empty()) return RequestName(route, args.Named("id").coded());
  const std::string_view method = path.starts_with('/') ? model::MethodOfRoute(route) : "";
  return std::string(method).append(method.empty() ? "" : " ").append(path);
}

Usual::Usual(std::vector<int64_t> lengths)
    : median(Median(lengths)), spread(median - Quantile(std::move(lengths), 0.25)) {}

bool Usual::IsOutlier(int64_t length) const {
  const int64_t excess = length - median;
  return excess >= std::max(median, kShortestExcess) && excess / kSpreadsOfAnOutlier >= spread;
}

}  // namespace tracerd::analysis
