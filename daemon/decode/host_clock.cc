#include "daemon/decode/host_clock.h"

#include <algorithm>
#include <cstdlib>

#include "probes/proc_files.h"
#include "proto/clock.h"

namespace tracerd::decode {
namespace {

// Closer samples would give a noisy slope.
constexpr int64_t kMinSampleGap = 1'000'000;
constexpr size_t kMaxSamples = 8192;
constexpr int64_t kSourceCheckPeriod = 1'000'000'000;
// Smaller differences between two offsets are the error of measuring them.
constexpr int64_t kOffsetNoise = 20'000;
// About 30 years.
constexpr int64_t kMaxNamespaceShift = int64_t{1} << 60;

uint64_t ReadTscInOrder() {
#if defined(__x86_64__)
  __builtin_ia32_lfence();
#endif
  return abi::ReadTsc();
}

HostClock::Sample Measure() {
  HostClock::Sample best{};
  uint64_t tightest = UINT64_MAX;
  for (int i = 0; i < 4; ++i) {
    const uint64_t before = ReadTscInOrder();
    const int64_t monotonic = abi::ReadClockNs(CLOCK_MONOTONIC);
    const uint64_t width = ReadTscInOrder() - before;
    if (width >= tightest) continue;
    tightest = width;
    best = {before + width / 2, monotonic};
  }
  return best;
}

}  // namespace

void HostClock::Update() {
  do {
    if (samples_.empty() ||
        abi::ReadClockNs(CLOCK_MONOTONIC) - samples_.back().monotonic >= kMinSampleGap) {
      AddSample(Measure());
      const int64_t offset = abi::MeasureEpochOffsetNs();
      if (std::abs(offset - epoch_offset_) > kOffsetNoise) epoch_offset_ = offset;
    }
  } while (abi::kHasTsc && samples_.size() < 2);
  CheckSource();
}

void HostClock::CheckSource() {
  if (samples_.back().monotonic < next_source_check_) return;
  next_source_check_ = samples_.back().monotonic + kSourceCheckPeriod;
  const std::string source = probes::proc::ReadPath(abi::kClockSourceFile);
  distrusts_tsc_ = !source.empty() && source != "tsc\n";
}

void HostClock::AddSample(Sample sample) {
  // After a suspend the TSC can start again, and the old samples mean nothing.
  if (!samples_.empty() && sample.tsc <= samples_.back().tsc) samples_.clear();
  if (samples_.size() == kMaxSamples) samples_.pop_front();
  samples_.push_back(sample);
}

HostClock::Segment HostClock::SegmentFor(uint64_t tsc) const {
  if (samples_.size() < 2) return {};
  const auto after = std::partition_point(samples_.begin() + 1, samples_.end() - 1,
                                          [&](const Sample& sample) { return sample.tsc < tsc; });
  const Sample& a = *(after - 1);
  const Sample& b = *after;
  return {.first = after - 1 == samples_.begin() ? 0 : a.tsc,
          .last = after + 1 == samples_.end() ? UINT64_MAX : b.tsc,
          .origin = a.tsc,
          .origin_ns = a.monotonic,
          .ns_per_tick =
              static_cast<double>(b.monotonic - a.monotonic) / static_cast<double>(b.tsc - a.tsc)};
}

StampConverter::StampConverter(const HostClock& host, abi::ClockKind kind,
                               int64_t agent_epoch_offset, int64_t trace_epoch_offset)
    : host_(host), kind_(kind), trace_epoch_offset_(trace_epoch_offset) {
  const int64_t shift =
      host.epoch_offset() - std::clamp(agent_epoch_offset, host.epoch_offset() - kMaxNamespaceShift,
                                       host.epoch_offset() + kMaxNamespaceShift);
  // No clock reads below zero, and one that seemed to would let any stamp pass for a past one.
  if (std::abs(shift) > kOffsetNoise)
    namespace_shift_ = std::max(shift, -abi::ReadClockNs(CLOCK_MONOTONIC));
  Refresh();
}

uint64_t StampConverter::Now() const {
  if (kind_ == abi::ClockKind::kTsc) return ReadTscInOrder();
  return abi::ReadClockNs(CLOCK_MONOTONIC) + namespace_shift_;
}

void StampConverter::Refresh() {
  now_ = Now();
  segment_ = {};
  if (kind_ == abi::ClockKind::kTsc) return;
  segment_ = {.first = 0,
              .last = UINT64_MAX,
              .origin = now_,
              .origin_ns = static_cast<int64_t>(now_) - namespace_shift_};
}

}  // namespace tracerd::decode
