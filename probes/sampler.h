// Samples one process on a thread of its own, since reading a process that is stuck in the kernel
// can block for as long as it does.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "probes/sampling.h"

namespace tracerd::probes {

// A sample that comes later than this many periods does not stand for all that time.
inline constexpr int kLongestGap = 5;

struct SamplerSettings {
  uint32_t rate_hz = 0;
  bool with_native = false;
  uint64_t python_runtime = 0;
  uint32_t python_minor = 0;

  bool operator==(const SamplerSettings&) const = default;
};

class Sampler {
 public:
  Sampler(int32_t pid, std::shared_ptr<const UniqueFd> memory, const SamplerSettings& settings);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  // Does not wait for the thread.
  ~Sampler();

  const SamplerSettings& settings() const { return settings_; }
  // What has been taken since the last call.
  std::vector<Sampling> Take();
  std::string NativeTrouble() const;

 private:
  struct Shared;

  SamplerSettings settings_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tracerd::probes
