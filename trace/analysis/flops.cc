#include "trace/analysis/flops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "trace/model/args.h"

namespace tracerd::analysis {
namespace {

using Numbers = std::vector<double>;

// For each input, its number or boolean, or those in its list.
std::vector<Numbers> NumbersByInput(model::Value inputs) {
  std::vector<Numbers> all;
  for (const model::Value& input : inputs.items()) {
    Numbers& numbers = all.emplace_back();
    const auto add = [&](const model::Value& value) {
      if (const std::optional<bool> is_true = value.boolean()) numbers.push_back(*is_true ? 1 : 0);
      if (const std::optional<double> number = value.real()) numbers.push_back(*number);
    };
    add(input);
    for (const model::Value& item : input.items()) add(item);
  }
  return all;
}

struct Inputs {
  std::vector<Numbers> dims;
  std::vector<Numbers> values;

  static std::span<const double> At(const std::vector<Numbers>& all, size_t index) {
    return index < all.size() ? all[index] : std::span<const double>();
  }
  std::span<const double> Dims(size_t index) const { return At(dims, index); }
  // A list of one stands for every dimension.
  double Value(size_t index, size_t dimension = 0) const {
    const auto list = At(values, index);
    return list.empty() ? 0 : list[std::min(dimension, list.size() - 1)];
  }
};

double Product(std::span<const double> dims, size_t skip = 0) {
  double product = dims.empty() ? 0 : 1;
  for (size_t i = skip; i < dims.size(); ++i) product *= dims[i];
  return product;
}

template <size_t kLeft>
double MatrixProduct(const Inputs& in) {
  const auto right = in.Dims(kLeft + 1);
  return 2 * Product(in.Dims(kLeft)) * (right.size() > 1 ? right.back() : 1);
}

// Each weight is used once for each sample and position of the side that has fewer positions.
double ConvolutionOver(std::span<const double> side, std::span<const double> weight) {
  return side.size() < 3 ? 0 : 2 * side[0] * Product(side, 2) * Product(weight);
}

double Convolution(const Inputs& in) {
  enum : size_t { kInput, kWeight, kStride = 3, kPadding, kDilation, kTransposed };
  const auto weight = in.Dims(kWeight);
  Numbers side(in.Dims(kInput).begin(), in.Dims(kInput).end());
  if (side.size() != weight.size() || in.Value(kStride) == 0) return 0;
  for (size_t i = 2; i < side.size() && in.Value(kTransposed) == 0; ++i) {
    const double reach = in.Value(kDilation, i - 2) * (weight[i] - 1) + 1;
    side[i] =
        std::floor((side[i] + 2 * in.Value(kPadding, i - 2) - reach) / in.Value(kStride, i - 2)) +
        1;
  }
  return ConvolutionOver(side, weight);
}

double ConvolutionBackward(const Inputs& in) {
  enum : size_t { kGradient, kInput, kWeight, kTransposed = 7, kWanted = 10 };
  const auto side = in.Dims(in.Value(kTransposed) != 0 ? kInput : kGradient);
  return ConvolutionOver(side, in.Dims(kWeight)) * (in.Value(kWanted, 0) + in.Value(kWanted, 1));
}

// How many matrix products there are over the keys' width, and over the values'.
template <size_t kQuery, int kOverKeys, int kOverValues>
double Attention(const Inputs& in) {
  const auto query = in.Dims(kQuery);
  const auto value = in.Dims(kQuery + 2);
  if (query.size() < 2 || value.size() < 2) return 0;
  const double scores = Product(query.first(query.size() - 1)) * value[value.size() - 2];
  return 2 * scores * (kOverKeys * query.back() + kOverValues * value.back());
}

double Apply(model::Formula formula, const Inputs& inputs) {
  switch (formula) {
    case model::Formula::kMatrixProduct:
      return MatrixProduct<0>(inputs);
    case model::Formula::kAddedMatrixProduct:
      return MatrixProduct<1>(inputs);
    case model::Formula::kConvolution:
      return Convolution(inputs);
    case model::Formula::kConvolutionBackward:
      return ConvolutionBackward(inputs);
    case model::Formula::kAttention:
      return Attention<0, 1, 1>(inputs);
    case model::Formula::kAttentionBackward:
      return Attention<1, 3, 2>(inputs);
    default:
      return 0;
  }
}

}  // namespace

double CountFlops(model::Formula formula, std::string_view args) {
  const double flops =
      Apply(formula, {NumbersByInput(model::Args(args)[model::Key::kInputDims]),
                      NumbersByInput(model::Args(args)[model::Key::kInputValues])});
  return flops > 0 && flops < 1e30 ? flops : 0;
}

}  // namespace tracerd::analysis
