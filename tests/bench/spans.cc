// The C API's two benchmarks. Run it under `tracectl run`.
//   spans cost           prints the nanoseconds of a span and of two clock reads, a pair a line
//   spans flood COUNT    writes COUNT nested spans, as fast as it can
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "proto/clock.h"
#include "tracerd.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int kBurst = 20'000;

template <typename Work>
double NanosecondsEach(Work work) {
  const int64_t start = tracerd::abi::ReadClockNs(CLOCK_MONOTONIC);
  for (int i = 0; i < kBurst; ++i) work();
  return static_cast<double>(tracerd::abi::ReadClockNs(CLOCK_MONOTONIC) - start) / kBurst;
}

void MeasureCost() {
  volatile uint64_t sink = 0;
  for (int round = 0; round < 500; ++round) {
    const double span = NanosecondsEach([] { TRACERD_SCOPE("span"); });
    const double clocks = NanosecondsEach([&] {
      sink = tracerd::abi::ReadTsc();
      sink = tracerd::abi::ReadTsc();
    });
    std::printf("%f %f\n", span, clocks);
    std::this_thread::sleep_for(3ms);  // so that no burst finds the ring full
  }
}

void Flood(int64_t count) {
  std::vector<tracerd::Name> names;
  names.reserve(200);
  for (int i = 0; i < 200; ++i) names.emplace_back("operator " + std::to_string(i));
  uint32_t random = 1;
  const auto any_name = [&] {
    random = random * 1664525 + 1013904223;
    return names[(random >> 16) % names.size()];
  };
  for (int64_t written = 0; written < count; written += 4) {
    const tracerd::Span outer(any_name(), TRACERD_OP);
    { const tracerd::Span first(any_name(), TRACERD_OP); }
    const tracerd::Span second(any_name(), TRACERD_OP);
    const tracerd::Span inner(any_name(), TRACERD_OP);
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc < 2 || tracerd_active() == 0) return 2;
  argv[1] == std::string("cost") ? MeasureCost() : Flood(std::stoll(argv[2]));
  return 0;
}
