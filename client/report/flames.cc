// Merges the ranks' stacks, leaves the libraries' frames out, and keeps the widest flames.
#include <algorithm>

#include "client/report/views.h"
#include "trace/explain/statistics.h"
#include "trace/explain/wording.h"
#include "trace/model/origin_text.h"

namespace tracerd {
namespace {

struct Flame {
  uint32_t parent = 0;
  uint32_t location = 0;
  int64_t host = 0;  // with its children's
  int64_t gpu = 0;
};

std::vector<Flame> Merge(const StackProfile& profile) {
  std::vector<bool> is_library;
  is_library.reserve(profile.locations.size());
  for (const StackProfile::Location& location : profile.locations) {
    is_library.push_back(LooksLikeLibrary(location.file.empty() ? location.name : location.file));
  }
  std::vector<Flame> flames(1);
  std::vector<uint32_t> flame_of(profile.nodes.size());
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> children;
  for (size_t i = 1; i < profile.nodes.size(); ++i) {
    const StackProfile::Node& node = profile.nodes[i];
    uint32_t& index = flame_of[i] = flame_of[node.parent];
    if (!is_library[node.location]) {
      const auto [child, is_new] = children.try_emplace({index, node.location}, flames.size());
      if (is_new) flames.push_back({index, node.location});
      index = child->second;
    }
    flames[index].host += node.weights[static_cast<size_t>(Weight::kCpu)];
    flames[index].gpu += node.weights[static_cast<size_t>(Weight::kGpu)];
  }
  for (size_t i = flames.size(); i-- > 1;) {
    flames[flames[i].parent].host += flames[i].host;
    flames[flames[i].parent].gpu += flames[i].gpu;
  }
  return flames;
}

}  // namespace

// [parent, name, place, host, gpu] each, parents first. The first is the root.
void AddFlames(JsonWriter& json, const StackProfile& profile, size_t limit) {
  const std::vector<Flame> flames = Merge(profile);
  std::vector<double> shares;
  shares.reserve(flames.size());
  for (const Flame& flame : flames) {
    shares.push_back(std::max(Ratio(flame.host, flames[0].host), Ratio(flame.gpu, flames[0].gpu)));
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
      const StackProfile::Location at =
          i != 0 ? profile.locations[flame.location] : StackProfile::Location{"all", "", 0};
      json.Array([&] {
        json.Add(kept_as[flame.parent]).Add(at.name).Add(ShortPlace({at.file, "", at.line}));
        json.Time(flame.host).Time(flame.gpu);
      });
      kept_as[i] = kept++;
    }
  });
}

}  // namespace tracerd
