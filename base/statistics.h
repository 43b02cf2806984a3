#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace tracerd {

// The nearest of the values, or zero if there is none.
template <typename Number>
Number Quantile(std::vector<Number> values, double quantile) {
  if (values.empty()) return {};
  const auto index = static_cast<size_t>(quantile * static_cast<double>(values.size()));
  const auto at = values.begin() + static_cast<ptrdiff_t>(std::min(index, values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

// Of an even number, the lower one: delays only ever add time.
template <typename Number>
Number Median(std::vector<Number> values) {
  return Quantile(std::move(values), 0.499999);
}

// Of pairs of a value and its weight: the first value, in that order, by which half of the weight
// has been passed.
template <typename Order = std::less<>>
std::optional<double> WeightedMedian(std::vector<std::pair<double, double>> values,
                                     Order order = {}) {
  std::sort(values.begin(), values.end(), order);
  double left = 0;
  for (const auto& [value, weight] : values) left += weight / 2;
  for (const auto& [value, weight] : values) {
    left -= weight;
    if (left <= 0) return value;
  }
  return std::nullopt;
}

struct Line {
  double intercept = 0;
  double slope = 0;

  double At(double x) const { return intercept + slope * x; }
};

// Theil and Sen's fit, which a few wild points do not move. It takes quadratic time.
inline Line FitLine(std::span<const std::pair<double, double>> points) {
  std::vector<double> slopes;
  for (size_t i = 0; i < points.size(); ++i) {
    for (const auto& [x, y] : points.subspan(i + 1)) {
      if (x != points[i].first) slopes.push_back((y - points[i].second) / (x - points[i].first));
    }
  }
  const double slope = Median(std::move(slopes));
  std::vector<double> intercepts;
  intercepts.reserve(points.size());
  for (const auto& [x, y] : points) intercepts.push_back(y - slope * x);
  return {Median(std::move(intercepts)), slope};
}

inline double Ratio(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

inline int64_t Scaled(int64_t time, double factor) {
  return static_cast<int64_t>(std::clamp(static_cast<double>(time) * factor, -4e18, 4e18));
}

// Keeps an even sample of a stream of any length. The same stream gives the same sample.
template <typename Item, size_t kSize>
class Reservoir {
 public:
  void Add(const Item& item) {
    if (++seen_ <= kSize) return items_.push_back(item);
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    if (const uint64_t slot = (state_ >> 16) % seen_; slot < kSize) items_[slot] = item;
  }

  uint64_t seen() const { return seen_; }
  const std::vector<Item>& items() const { return items_; }

 private:
  std::vector<Item> items_;
  uint64_t seen_ = 0;
  uint64_t state_ = 0;
};

// At most `limit` of them, evenly spaced and in order.
template <typename Item>
std::vector<Item> Thinned(const std::vector<Item>& items, size_t limit) {
  const size_t count = std::min(items.size(), limit);
  std::vector<Item> kept;
  kept.reserve(count);
  for (size_t i = 0; i < count; ++i) kept.push_back(items[i * items.size() / count]);
  return kept;
}

}  // namespace tracerd
