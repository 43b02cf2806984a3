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
inline constexpr SourceSet kSourceModules = 1U << 5;
inline constexpr SourceSet kSourcePython = 1U << 6;
inline constexpr SourceSet kSourceMemory = 1U << 7;
inline constexpr SourceSet kSourceGraph = 1U << 8;
inline constexpr SourceSet kSourceSamples = 1U << 9;
inline constexpr SourceSet kSourceNative = 1U << 10;
// Kernels, copies and memsets. `gpu` adds the calls that launch them and wait for them.
inline constexpr SourceSet kSourceKernels = 1U << 11;
inline constexpr SourceSet kDeviceSources = kSourceGpu | kSourceKernels;
inline constexpr int kSourceBits = 16;
inline constexpr SourceSet kAllSources = (1U << kSourceBits) - 1;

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
    SourceInfo{"modules", kSourceModules, 0},
    SourceInfo{"python", kSourcePython, kSourceModules},
    SourceInfo{"memory", kSourceMemory, kSourceOps | kSourceStacks},
    SourceInfo{"gpu", kSourceGpu, kSourceKernels},
    SourceInfo{"kernels", kSourceKernels, 0},
    SourceInfo{"graph", kSourceGraph, kSourceOps},
    SourceInfo{"samples", kSourceSamples, 0},
    SourceInfo{"native", kSourceNative, kSourceSamples},
};

// How long a window waits for CUPTI, whose first start has been seen to take 15 s on a busy GPU.
inline constexpr int kLongestGpuStartSeconds = 60;

// The notes of a process that could not have used a GPU.
inline constexpr std::string_view kNoDriverNote = "no NVIDIA driver was found";
inline constexpr std::string_view kForkedNote = "the process was forked from one that uses CUDA";

// The kinds of op and span that a capture can leave out, in the order of torch's RecordScope.
inline constexpr std::array<std::string_view, 10> kScopeNames = {
    "function",          "backward",
    "torchscript",       "kernel-dtype",
    "custom-class",      "build-feature",
    "lite-interpreter",  "user",
    "static-runtime-op", "static-runtime-model"};
inline constexpr uint8_t kFunctionScope = 0;
inline constexpr uint8_t kBackwardScope = 1;
inline constexpr uint8_t kUserScope = 7;

// A capture's SourceSet also says what it skips. A process skips what all of its captures do.
constexpr SourceSet SkipScope(uint32_t scope) { return 1U << (kSourceBits + scope); }
inline constexpr SourceSet kSkipAllScopes = SkipScope(kScopeNames.size()) - SkipScope(0);
inline constexpr SourceSet kSkipInnerOps = SkipScope(kScopeNames.size());
inline constexpr SourceSet kAllSkips = kSkipAllScopes | kSkipInnerOps;

// What ends a step. Where several rules fire in one process, the highest wins.
enum class StepRule : uint8_t { kNone, kModule, kOptimizer, kNamed, kExplicit };
inline constexpr std::array<std::string_view, 5> kStepRuleNames = {"none", "module", "optimizer",
                                                                   "step-on", "step()"};

}  // namespace tracerd
