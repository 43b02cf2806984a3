// What the stand-ins for the driver, CUPTI and NVML share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/cuda_standin/standin.h"

namespace standin {

inline constexpr int kGpus = 4;

inline uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

[[noreturn]] inline void Violation(const char* what) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", what);
  std::_Exit(kStandinViolation);
}

// A GPU's UUID has the bytes 0xa0 to 0xae, and then its place in the machine.
inline std::string UuidText(int gpu) {
  return "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae0" + std::to_string(gpu);
}

}  // namespace standin
