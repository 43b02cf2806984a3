// Counts the floating-point operations of matrix products, convolutions and attention from their
// input shapes. A multiply-add is two; biases are left out.
#pragma once

#include <string_view>

#include "trace/model/roles.h"

namespace tracerd::analysis {

// 0 if the op's `args` lack the shapes. The ops inside one that has a formula must not be counted.
double CountFlops(model::Formula formula, std::string_view args);

}  // namespace tracerd::analysis
