// What an op must compute and move, by the shapes and types of its inputs.
#pragma once

#include <string>
#include <string_view>

#include "trace/model/roles.h"

namespace tracerd::job {

struct OpCost {
  std::string shapes;  // of its tensors, as JSON
  model::Precision precision = model::Precision::kUnknown;
  double flops = 0;
  double bytes = 0;
  // A matrix product whose rows are no multiple of 16 bytes, which tensor cores load at once.
  bool is_unaligned = false;
};

// An op without a formula is taken to be elementwise.
OpCost CostOf(model::Formula formula, std::string_view args);

}  // namespace tracerd::job
