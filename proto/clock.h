// The clocks that agent and daemon must read in the same way.
#pragma once

#include <cstdint>
#include <ctime>

namespace tracerd::abi {

#if defined(__x86_64__)
inline constexpr bool kHasTsc = true;
inline uint64_t ReadTsc() { return __builtin_ia32_rdtsc(); }
#else
inline constexpr bool kHasTsc = false;
inline uint64_t ReadTsc() { return 0; }
#endif

// It reads "tsc" only while the kernel finds the TSC constant, and equal on all cores.
inline constexpr const char* kClockSourceFile =
    "/sys/devices/system/clocksource/clocksource0/current_clocksource";

inline int64_t ReadClockNs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

// CLOCK_REALTIME minus CLOCK_MONOTONIC, from the tightest of a few tries.
inline int64_t MeasureEpochOffsetNs() {
  int64_t tightest = INT64_MAX;
  int64_t offset = 0;
  for (int i = 0; i < 4; ++i) {
    const int64_t before = ReadClockNs(CLOCK_MONOTONIC);
    const int64_t real = ReadClockNs(CLOCK_REALTIME);
    const int64_t width = ReadClockNs(CLOCK_MONOTONIC) - before;
    if (width < tightest) {
      tightest = width;
      offset = real - (before + width / 2);
    }
  }
  return offset;
}

}  // namespace tracerd::abi
