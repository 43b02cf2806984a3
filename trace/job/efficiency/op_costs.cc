#include "trace/job/efficiency/op_costs.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "trace/analysis/flops.h"
#include "trace/model/args_json.h"

namespace tracerd::job {
namespace {

constexpr double kAlignedBytes = 16;

struct Tensor {
  std::vector<double> dims;
  double element_bytes = 0;

  double Bytes() const {
    double bytes = element_bytes;
    for (const double dim : dims) bytes *= dim;
    return bytes;
  }
};

// The output of a product, which the inputs' shapes give.
double BytesOfProduct(const Tensor& left, const Tensor& right) {
  const double columns = right.dims.size() > 1 ? right.dims.back() : 1;
  return left.dims.back() > 0 ? left.Bytes() / left.dims.back() * columns : 0;
}

bool IsUnaligned(const Tensor& left, const Tensor& right) {
  const auto misses = [](const Tensor& tensor) {
    return tensor.dims.back() > kAlignedBytes &&
           std::fmod(tensor.dims.back() * tensor.element_bytes, kAlignedBytes) != 0;
  };
  return misses(left) || misses(right);
}

}  // namespace

OpCost CostOf(model::Formula formula, std::string_view args) {
  const model::Value types = model::Args(args)[model::Key::kInputTypes];
  OpCost cost;
  std::vector<Tensor> tensors;
  size_t index = 0;
  for (const model::Value& dims : model::Args(args)[model::Key::kInputDims].items()) {
    const std::string_view type = types[index++].text();
    Tensor tensor{{}, static_cast<double>(model::BytesOfType(type).value_or(0))};
    for (const model::Value& dim : dims.items()) tensor.dims.push_back(dim.real().value_or(0));
    if (tensor.dims.empty()) continue;
    cost.shapes += (cost.shapes.empty() ? "" : " ") + model::JsonOf(dims);
    cost.bytes += tensor.Bytes();
    // A bias comes first, and may have another type.
    const bool is_bias = formula == model::Formula::kAddedMatrixProduct && index == 1;
    if (is_bias) continue;
    if (tensors.empty()) cost.precision = model::PrecisionOfType(type);
    tensors.push_back(std::move(tensor));
  }
  if (tensors.empty()) return cost;
  cost.flops = analysis::CountFlops(formula, args);
  const bool is_product =
      formula == model::Formula::kMatrixProduct || formula == model::Formula::kAddedMatrixProduct;
  if (is_product && tensors.size() >= 2) {
    cost.bytes += BytesOfProduct(tensors[0], tensors[1]);
    cost.is_unaligned = IsUnaligned(tensors[0], tensors[1]);
  } else if (formula != model::Formula::kConvolution) {
    cost.bytes += tensors.front().Bytes();
  }
  if (!(cost.bytes > 0 && cost.bytes < 1e18)) cost.bytes = 0;
  return cost;
}

}  // namespace tracerd::job
