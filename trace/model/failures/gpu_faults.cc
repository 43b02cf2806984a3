#include "trace/model/failures/gpu_faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tracerd::model {
namespace {

using enum GpuFault::Blame;

struct Known {
  GpuFault fault;
  std::string_view text;
  GpuFault::Blame blame;
};

constexpr GpuFault Xid(uint64_t number) { return {GpuFault::kXid, number}; }

// The numbers are those of NVIDIA's catalogue of Xid errors.
constexpr std::array kKnown = {
    Known{{GpuFault::kSingleBitEcc}, "a corrected single-bit ECC error", kHarmless},
    Known{{GpuFault::kDoubleBitEcc}, "a double-bit ECC error", kMachine},
    Known{{GpuFault::kUnavailable}, "that it is unavailable", kMachine},
    Known{{GpuFault::kNeedsRecovery}, "that it needs a reset or a reboot", kMachine},
    Known{Xid(13), "an exception in a kernel", kProgram},
    Known{Xid(31), "an illegal memory access", kProgram},
    Known{Xid(43), "a program's work was stopped", kProgram},
    Known{Xid(45), "cleanup after a process ended", kHarmless},
    Known{Xid(48), "a double-bit ECC error", kMachine},
    Known{Xid(62), "its microcontroller halted", kMachine},
    Known{Xid(63), "a row of memory will be remapped", kHarmless},
    Known{Xid(64), "a row of memory could not be remapped", kMachine},
    Known{Xid(74), "an NVLink error", kMachine},
    Known{Xid(79), "it fell off the bus", kMachine},
    Known{Xid(92), "many single-bit ECC errors", kHarmless},
    Known{Xid(94), "a contained ECC error", kMachine},
    Known{Xid(95), "an uncontained ECC error", kMachine},
    Known{Xid(109), "a context switch timed out", kMachine},
    Known{Xid(119), "its firmware did not answer", kMachine},
    Known{Xid(120), "an error in its firmware", kMachine},
};

const Known* Find(const GpuFault& fault) {
  const auto* known = std::ranges::find(kKnown, fault, &Known::fault);
  return known != kKnown.end() ? known : nullptr;
}

}  // namespace

GpuFault GpuFault::Of(Args args) {
  return {static_cast<uint64_t>(args[Key::kFaultKind].integer().value_or(0)),
          static_cast<uint64_t>(args[Key::kXid].integer().value_or(0))};
}

std::string_view GpuFault::UuidOf(Args args) { return args.Named("uuid").text(); }

std::string GpuFault::ToArgs(std::string_view uuid) const {
  ArgsBuilder args;
  args.Add(Key::kFaultKind, kind).Add("uuid", uuid);
  if (kind == kXid) args.Add(Key::kXid, xid);
  return args.Take();
}

std::string GpuFault::EventName() const { return "GPU fault: " + Describe(); }

std::string GpuFault::Describe() const {
  const Known* known = Find(*this);
  if (kind != kXid) return std::string(known != nullptr ? known->text : "an unknown fault");
  return known != nullptr ? fmt::format("Xid {} ({})", xid, known->text)
                          : fmt::format("Xid {}", xid);
}

GpuFault::Blame GpuFault::blame() const {
  const Known* known = Find(*this);
  return known != nullptr ? known->blame : kMachine;
}

}  // namespace tracerd::model
