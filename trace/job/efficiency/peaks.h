// What a GPU can do at most.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "trace/model/roles.h"

namespace tracerd::job {

// Each is 0 if unknown.
struct Peaks {
  std::string gpu;
  std::array<double, model::kPrecisionNames.size()> flops{};  // a second, without sparsity
  double bytes = 0;                                           // a second, of its own memory

  double FlopsIn(model::Precision precision) const { return flops[static_cast<size_t>(precision)]; }
};

// By the name that CUDA or NVML gives it.
Peaks PeaksOf(std::string_view model);

}  // namespace tracerd::job
