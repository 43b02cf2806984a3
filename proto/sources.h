// What a capture can record. The bits travel in the handshake; the names in gRPC and on the
// command line.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tracerd {

using SourceSet = uint32_t;

// User spans, instants, counters and steps. Every capture has them.
inline constexpr SourceSet kSourceSpans = 1U << 0;
inline constexpr SourceSet kSourceOps = 1U << 1;
inline constexpr SourceSet kSourceShapes = 1U << 2;
inline constexpr SourceSet kSourceStacks = 1U << 3;
inline constexpr SourceSet kSourceGpu = 1U << 4;
inline constexpr int kSourceBits = 16;
inline constexpr SourceSet kAllSources = (1U << kSourceBits) - 1;
inline constexpr SourceSet kDefaultSources = kSourceSpans | kSourceOps | kSourceStacks | kSourceGpu;

struct SourceInfo {
  std::string_view name;
  SourceSet bit;
  SourceSet implies;
};

inline constexpr std::array kSources = {
    SourceInfo{"spans", kSourceSpans, 0},
    SourceInfo{"ops", kSourceOps, 0},
    SourceInfo{"shapes", kSourceShapes, kSourceOps},
    SourceInfo{"stacks", kSourceStacks, kSourceOps},
    SourceInfo{"gpu", kSourceGpu, 0},
};

// What ends a step. Where several rules fire in one process, the highest wins.
enum class StepRule : uint8_t { kNone, kModule, kOptimizer, kNamed, kExplicit };
inline constexpr std::array<std::string_view, 5> kStepRuleNames = {"none", "module", "optimizer",
                                                                   "step-on", "step()"};

}  // namespace tracerd
