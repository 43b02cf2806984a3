// Adds traces up by call stack, for flame graphs. A stack has user spans, Python frames, modules,
// ops, the CUDA call and the kernel, as far as each was recorded.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "trace/store/trace.h"

namespace tracerd::exporter {

enum class Weight { kCpu, kGpu, kAllocated, kCalls, kSamples };
inline constexpr std::array<std::string_view, 5> kWeightNames = {"cpu", "gpu", "allocated", "calls",
                                                                 "samples"};

// pprof and folded stacks spell out each stack whole, so their size is the stacks times the depth.
// A deeper stack keeps this many outer frames, then kFramesLeftOut, and then its innermost frame.
inline constexpr uint32_t kMaxStackDepth = 1024;
inline constexpr std::string_view kFramesLeftOut = "(frames left out)";

struct StackProfile {
  struct Location {
    std::string name;
    std::string file;  // only of a Python frame
    uint32_t line = 0;
  };
  struct Node {
    uint32_t parent = 0;  // an earlier node, or 0
    uint32_t location = 0;
    std::optional<int32_t> rank;
    // Its own, without its children's: nanoseconds, nanoseconds, bytes and two counts.
    std::array<int64_t, kWeightNames.size()> weights{};

    int64_t& operator[](Weight weight) { return weights[static_cast<size_t>(weight)]; }
  };

  std::vector<Location> locations;
  std::vector<Node> nodes = {Node{}};  // the first is not part of any stack
  bool has_cut_stacks = false;
};

absl::StatusOr<StackProfile> ProfileStacks(std::span<store::Trace> traces,
                                           const Progress& progress);

}  // namespace tracerd::exporter
