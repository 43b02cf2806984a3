#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "proto/sources.h"

namespace tracerd::model {

inline constexpr SourceSet kDefaultSources =
    kSourceSpans | kSourceOps | kSourceStacks | kSourceSamples | kDeviceSources;

// Adds what the names imply. No names means the default sources.
absl::StatusOr<SourceSet> ParseSources(const std::vector<std::string>& names);

// What a capture of only these scopes skips. No names means all scopes.
absl::StatusOr<SourceSet> ParseScopes(const std::vector<std::string>& names);

std::vector<std::string> SourceNames(SourceSet sources);

}  // namespace tracerd::model
