// Merges the ranks' stacks, leaves the libraries' frames out, and keeps the widest flames.
#include <algorithm>

#include "base/statistics.h"
#include "client/report/views.h"
#include "trace/analysis/outliers.h"
#include "trace/explain/wording.h"
#include "trace/model/origin_text.h"

namespace tracerd::report {
namespace {

struct Flame {
  uint32_t parent = 0;
  uint32_t location = 0;
  int64_t host = 0;  // with its children's
  int64_t gpu = 0;
  int64_t samples = 0;
};

// Spans such as "request 17" would each be a flame of their own.
std::vector<std::string> NameLocations(const exporter::StackProfile& profile) {
  constexpr size_t kFewestNumbered = 8;
  absl::flat_hash_map<std::string, size_t> counts;
  std::vector<std::string> names;
  names.reserve(profile.locations.size());
  for (const exporter::StackProfile::Location& at : profile.locations) {
    const bool is_code = !at.file.empty() || at.name.find_first_of(":(<") != std::string::npos;
    ++counts[names.emplace_back(is_code ? at.name : model::RequestFamily(at.name))];
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const bool is_numbered =
        model::NumberOfStep(profile.locations[i].name) || counts[names[i]] >= kFewestNumbered;
    if (!is_numbered) names[i] = profile.locations[i].name;
  }
  return names;
}

std::vector<Flame> Merge(const exporter::StackProfile& profile,
                         const std::vector<std::string>& names) {
  std::vector<bool> is_library;
  is_library.reserve(profile.locations.size());
  std::vector<uint32_t> first_alike;
  first_alike.reserve(names.size());
  absl::flat_hash_map<std::tuple<std::string_view, std::string_view, uint32_t>, uint32_t> seen;
  for (const exporter::StackProfile::Location& at : profile.locations) {
    const size_t index = first_alike.size();
    is_library.push_back(model::LooksLikeLibrary(at.file.empty() ? at.name : at.file));
    first_alike.push_back(seen.try_emplace({names[index], at.file, at.line}, index).first->second);
  }
  std::vector<Flame> flames(1);
  std::vector<uint32_t> flame_of(profile.nodes.size());
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> children;
  for (size_t i = 1; i < profile.nodes.size(); ++i) {
    const exporter::StackProfile::Node& node = profile.nodes[i];
    uint32_t& index = flame_of[i] = flame_of[node.parent];
    if (!is_library[node.location]) {
      const uint32_t location = first_alike[node.location];
      const auto [child, is_new] = children.try_emplace({index, location}, flames.size());
      if (is_new) flames.push_back({index, location});
      index = child->second;
    }
    flames[index].host += node.weights[static_cast<size_t>(exporter::Weight::kCpu)];
    flames[index].gpu += node.weights[static_cast<size_t>(exporter::Weight::kGpu)];
    flames[index].samples += node.weights[static_cast<size_t>(exporter::Weight::kSamples)];
  }
  for (size_t i = flames.size(); i-- > 1;) {
    flames[flames[i].parent].host += flames[i].host;
    flames[flames[i].parent].gpu += flames[i].gpu;
    flames[flames[i].parent].samples += flames[i].samples;
  }
  return flames;
}

}  // namespace

// [parent, name, place, host, gpu, samples] each, parents first. The first is the root.
void AddFlames(JsonWriter& json, const exporter::StackProfile& profile, size_t limit) {
  const std::vector<std::string> names = NameLocations(profile);
  const std::vector<Flame> flames = Merge(profile, names);
  std::vector<double> shares;
  shares.reserve(flames.size());
  for (const Flame& flame : flames) {
    shares.push_back(std::max({Ratio(flame.host, flames[0].host), Ratio(flame.gpu, flames[0].gpu),
                               Ratio(flame.samples, flames[0].samples)}));
  }
  const double narrowest =
      flames.size() <= limit
          ? 0
          : Quantile(shares, 1 - static_cast<double>(limit) / static_cast<double>(flames.size()));
  std::vector<int64_t> kept_as(flames.size(), -1);
  int64_t kept = 0;
  json.Array([&] {
    for (size_t i = 0; i < flames.size(); ++i) {
      const Flame& flame = flames[i];
      if (i != 0 && (shares[i] <= narrowest || kept_as[flame.parent] < 0)) continue;
      const exporter::StackProfile::Location at =
          i != 0 ? profile.locations[flame.location]
                 : exporter::StackProfile::Location{"all", "", 0};
      json.Array([&] {
        json.Add(kept_as[flame.parent])
            .Add(i != 0 ? names[flame.location] : at.name)
            .Add(job::ShortPlace({at.file, "", at.line}));
        json.Time(flame.host).Time(flame.gpu).Add(flame.samples);
      });
      kept_as[i] = kept++;
    }
  });
}

}  // namespace tracerd::report
