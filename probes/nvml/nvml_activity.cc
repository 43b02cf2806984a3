#include "probes/nvml/nvml_activity.h"

#include <cmath>
#include <utility>

namespace tracerd::probes::nvml {
namespace {

using namespace std::chrono_literals;

// NVML asks for more than 100 ms between two samples.
constexpr auto kPeriod = 150ms;
constexpr auto kRetryPeriod = 10s;
constexpr std::array<unsigned, 4> kMetricIds = {2, 3, 5, 10};

struct Metric {
  unsigned id;
  int result;
  double value;
  std::array<char*, 3> names;
};
struct MetricsRequest {
  unsigned version = 1;
  unsigned count = kMetricIds.size();
  void* older;
  void* newer;
  // Each release of NVML has a longer array here, 210 in CUDA 13.0.
  std::array<Metric, 1024> metrics{};
};

}  // namespace

ActivityMeter::~ActivityMeter() {
  for (void* sample : samples_) {
    if (sample != nullptr) library_.Call("nvmlGpmSampleFree", sample);
  }
}

ActivityMeter::Values ActivityMeter::Read(Device device) {
  if (std::chrono::steady_clock::now() < next_) return {};
  bool is_read = true;
  for (void*& sample : samples_)
    is_read = is_read && (sample != nullptr || library_.Call("nvmlGpmSampleAlloc", &sample));
  std::swap(samples_[0], samples_[1]);
  is_read = is_read && library_.Call("nvmlGpmSampleGet", device, samples_[1]);
  next_ = std::chrono::steady_clock::now() + (is_read ? kPeriod : kRetryPeriod);
  if (!std::exchange(has_older_, is_read) || !is_read) return {};

  MetricsRequest request{.older = samples_[0], .newer = samples_[1]};
  for (size_t i = 0; i < kMetricIds.size(); ++i) request.metrics[i].id = kMetricIds[i];
  Values values;
  if (!library_.Call("nvmlGpmMetricsGet", &request)) return values;
  for (size_t i = 0; i < values.size(); ++i) {
    const Metric& metric = request.metrics[i];
    if (metric.result == 0 && std::isfinite(metric.value)) values[i] = metric.value;
  }
  return values;
}

}  // namespace tracerd::probes::nvml
