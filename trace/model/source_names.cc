#include "trace/model/source_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace tracerd::model {

absl::StatusOr<SourceSet> ParseSources(const std::vector<std::string>& names) {
  if (names.empty()) return kDefaultSources;
  SourceSet sources = kSourceSpans;
  for (const std::string& name : names) {
    const auto* known = std::find_if(kSources.begin(), kSources.end(),
                                     [&](const SourceInfo& info) { return info.name == name; });
    if (known == kSources.end()) {
      return absl::InvalidArgumentError(
          fmt::format("there is no source called \"{}\". Choose from {}.", ToValidUtf8(name),
                      fmt::join(SourceNames(kAllSources), ", ")));
    }
    sources |= known->bit | known->implies;
  }
  return sources;
}

absl::StatusOr<SourceSet> ParseScopes(const std::vector<std::string>& names) {
  SourceSet skipped = names.empty() ? 0 : kSkipAllScopes;
  for (const std::string& name : names) {
    const auto* known = std::find(kScopeNames.begin(), kScopeNames.end(), name);
    if (known == kScopeNames.end()) {
      return absl::InvalidArgumentError(
          fmt::format("there is no scope called \"{}\". Choose from {}.", ToValidUtf8(name),
                      fmt::join(kScopeNames, ", ")));
    }
    skipped &= ~SkipScope(known - kScopeNames.begin());
  }
  return skipped;
}

std::vector<std::string> SourceNames(SourceSet sources) {
  std::vector<std::string> names;
  for (const SourceInfo& info : kSources) {
    if ((sources & info.bit) != 0) names.emplace_back(info.name);
  }
  return names;
}

}  // namespace tracerd::model
