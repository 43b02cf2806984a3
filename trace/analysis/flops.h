// Counts the floating-point operations of matrix products, convolutions and attention from their
// input shapes. A multiply-add is two; biases are left out.
#pragma once

#include <string_view>

namespace tracerd::analysis {

// If so, the ops inside it must not be counted.
bool HasFlopsFormula(std::string_view op);

// 0 if the op has no formula, or its `args` lack the shapes.
double CountFlops(std::string_view op, std::string_view args);

}  // namespace tracerd::analysis
