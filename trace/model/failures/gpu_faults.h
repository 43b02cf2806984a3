// A fault that NVML reported of a GPU. Its event has the role kGpuFault.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "trace/model/args.h"

namespace tracerd::model {

struct GpuFault {
  // NVML's types of event.
  static constexpr uint64_t kSingleBitEcc = 0x1;
  static constexpr uint64_t kDoubleBitEcc = 0x2;
  static constexpr uint64_t kXid = 0x8;
  static constexpr uint64_t kUnavailable = 0x4000;
  static constexpr uint64_t kNeedsRecovery = 0x8000;
  static constexpr uint64_t kAllKinds =
      kSingleBitEcc | kDoubleBitEcc | kXid | kUnavailable | kNeedsRecovery;

  // Where its cause usually lies. A harmless one stops no job.
  enum class Blame : uint8_t { kHarmless, kProgram, kMachine };

  static GpuFault Of(Args args);
  static std::string_view UuidOf(Args args);
  std::string ToArgs(std::string_view uuid) const;
  std::string EventName() const;

  // Such as "Xid 79 (the GPU fell off the bus)".
  std::string Describe() const;
  Blame blame() const;
  bool operator==(const GpuFault&) const = default;

  uint64_t kind = 0;
  uint64_t xid = 0;
};

}  // namespace tracerd::model
