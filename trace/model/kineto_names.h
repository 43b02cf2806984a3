// How torch.profiler's JSON spells our kinds of event.
#pragma once

#include <array>
#include <string_view>

#include "trace/model/event.h"

namespace tracerd::model::kineto {

struct Category {
  std::string_view name;
  EventKind kind;
};

// A kind is exported under its first name.
inline constexpr std::array kCategories = {
    Category{"cpu_op", EventKind::kOp},
    Category{"user_annotation", EventKind::kSpan},
    Category{"cuda_runtime", EventKind::kRuntimeCall},
    Category{"cuda_driver", EventKind::kDriverCall},
    Category{"kernel", EventKind::kKernel},
    Category{"gpu_memcpy", EventKind::kMemcpy},
    Category{"gpu_memset", EventKind::kMemset},
    Category{"python_function", EventKind::kPython},
    Category{"python_function", EventKind::kModule},
    Category{"cpu_instant_event", EventKind::kMemory},
    // Ours.
    Category{"instant", EventKind::kInstant},
    Category{"counter", EventKind::kCounter},
    Category{"step", EventKind::kStep},
    Category{"gap", EventKind::kGap},
    // 2021.
    Category{"Operator", EventKind::kOp},
    Category{"Runtime", EventKind::kRuntimeCall},
    Category{"Kernel", EventKind::kKernel},
    Category{"Memcpy", EventKind::kMemcpy},
    Category{"Memset", EventKind::kMemset},
};

// Other accelerators' events keep their own category in an export. The first rule that fits wins.
struct OtherCategory {
  std::string_view categories;  // patterns, as for Matches
  std::string_view names;       // likewise; empty for all
  EventKind kind;
};
inline constexpr std::array kOtherCategories = {
    OtherCategory{"mtia_ccp_events", "event_*", EventKind::kOther},
    OtherCategory{"mtia_ccp_events", "dma_request", EventKind::kMemcpy},
    OtherCategory{"mtia_ccp_events", "", EventKind::kKernel},
    // This one lies on the device.
    OtherCategory{"mtia_runtime", "synchronize", EventKind::kOther},
    OtherCategory{"mtia_runtime|xpu_runtime|privateuse1_runtime", "", EventKind::kRuntimeCall},
    OtherCategory{"xpu_driver|privateuse1_driver", "", EventKind::kDriverCall},
};

// The profiler of torch before 1.8 gives its ops this pid, and no category.
inline constexpr std::string_view kLegacyOpsPid = "CPU functions";

inline constexpr std::string_view kMemoryName = "[memory]";
inline constexpr std::string_view kModulePrefix = "nn.Module: ";

inline constexpr std::string_view kLaunchArrow = "ac2g";
inline constexpr std::string_view kBackwardArrow = "fwdbwd";
inline constexpr std::array<std::string_view, 4> kArrowCategories = {
    kLaunchArrow, kBackwardArrow, "async_cpu_to_gpu", "forward_backward"};

// A Track's pid where the file's is "", since an empty one stands for the process's own.
inline constexpr std::string_view kEmptyPid = "(none)";

// The tid that an exported event was moved off, because it does not nest there.
inline constexpr std::string_view kOriginalTidKey = "original_tid";
// Marks an exported event that was made up for other tools, and is not read back.
inline constexpr std::string_view kDerivedKey = "derived";

// In TraceInfo::imported_keys while a trace has the pids and the times of one JSON file.
inline constexpr const char* kBaseTimeKey = "baseTimeNanoseconds";
// There it holds the events that lie on no timeline, such as threads' names.
inline constexpr const char* kEventsKey = "traceEvents";

// The top-level key under which an export keeps its processes, losses and notes.
inline constexpr std::string_view kMetadataKey = "tracerd";

}  // namespace tracerd::model::kineto
