// The C API's benchmarks.
//   spans cost [LTTNG_LIBRARY]   prints the nanoseconds of a span, of two clock reads and of
//                                LTTng's two events, a round a line
//   spans flood COUNT [THREADS [PER_SECOND]]   writes COUNT nested spans on each thread
//   spans off COUNT              runs SpansWhileOff and EmptyLoop, for callgrind to count
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "proto/clock.h"
#include "tracerd.hpp"

extern "C" [[gnu::noinline]] void SpansWhileOff(int count) {
  for (int i = 0; i < count; ++i) {
    TRACERD_SCOPE("span");
    asm volatile("");
  }
}

extern "C" [[gnu::noinline]] void EmptyLoop(int count) {
  for (int i = 0; i < count; ++i) asm volatile("");
}

namespace {

using namespace std::chrono_literals;
using tracerd::abi::ReadClockNs;

constexpr int kBurst = 20'000;

double NanosecondsEach(void (*repeat)(int count)) {
  const int64_t start = ReadClockNs(CLOCK_MONOTONIC);
  repeat(kBurst);
  return static_cast<double>(ReadClockNs(CLOCK_MONOTONIC) - start) / kBurst;
}

void WriteSpans(int count) {
  for (int i = 0; i < count; ++i) TRACERD_SCOPE("span");
}

void ReadClocks(int count) {
  [[maybe_unused]] volatile uint64_t sink = 0;
  for (int i = 0; i < count; ++i) {
    sink = tracerd::abi::ReadTsc();
    sink = tracerd::abi::ReadTsc();
  }
}

int MeasureCost(const char* lttng_path) {
  std::vector<void (*)(int)> arms = {WriteSpans, ReadClocks};
  if (lttng_path != nullptr) {
    void* lttng = dlopen(lttng_path, RTLD_NOW);
    if (lttng == nullptr || reinterpret_cast<int (*)()>(dlsym(lttng, "IsLttngRecording"))() == 0)
      return 3;
    arms.push_back(reinterpret_cast<void (*)(int)>(dlsym(lttng, "WriteLttngSpans")));
  }
  for (int round = 0; round < 500; ++round) {
    for (const auto arm : arms) std::printf("%f ", NanosecondsEach(arm));
    std::puts("");
    std::this_thread::sleep_for(3ms);  // so that no burst finds the ring full
  }
  return 0;
}

void Flood(int64_t count, double per_second) {
  constexpr int64_t kSpansBetweenPauses = 1024;
  std::vector<tracerd::Name> names;
  names.reserve(200);
  for (int i = 0; i < 200; ++i) names.emplace_back("operator " + std::to_string(i));
  uint32_t random = 1;
  const auto any_name = [&] {
    random = random * 1664525 + 1013904223;
    return names[uint64_t{random} * names.size() >> 32];
  };
  const auto began = std::chrono::steady_clock::now();
  for (int64_t written = 0; written < count; written += 4) {
    if (per_second != 0 && written % kSpansBetweenPauses == 0)
      std::this_thread::sleep_until(began + 1s * (static_cast<double>(written) / per_second));
    const tracerd::Span outer(any_name(), TRACERD_OP);
    { const tracerd::Span first(any_name(), TRACERD_OP); }
    const tracerd::Span second(any_name(), TRACERD_OP);
    const tracerd::Span inner(any_name(), TRACERD_OP);
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::string mode = argc >= 2 ? argv[1] : "";
  if ((tracerd_active() == 0) != (mode == "off")) return 2;
  if (mode == "cost") return MeasureCost(argv[2]);
  if (argc < 3) return 2;
  if (mode == "off") {
    SpansWhileOff(std::stoi(argv[2]));
    EmptyLoop(std::stoi(argv[2]));
    return 0;
  }
  std::vector<std::jthread> threads(argc >= 4 ? std::stoi(argv[3]) : 1);
  for (std::jthread& thread : threads)
    thread = std::jthread(Flood, std::stoll(argv[2]), argc >= 5 ? std::stod(argv[4]) : 0);
  return 0;
}
