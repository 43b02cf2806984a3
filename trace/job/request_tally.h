// Keeps, of any number of requests, the usual one and the slowest ones of each kind.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trace/job/job.h"
#include "trace/job/statistics.h"
#include "trace/store/trace.h"

namespace tracerd::job {

// Each run of digits becomes "N".
inline std::string WithoutDigits(std::string_view name) {
  std::string text;
  bool in_number = false;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !in_number) text += is_digit ? 'N' : c;
    in_number = is_digit;
  }
  return text;
}

class RequestTally {
 public:
  // `family` is the same for names that differ only in digits.
  void Add(uint32_t family, const model::Event& span, uint32_t track) {
    if (families_.size() == kMaxFamilies && !families_.contains(family)) return;
    Family& kind = families_[family];
    const Seen seen{span.end - span.start, span.start, span.name, track};
    kind.has_ids |= kind.sample.seen() != 0 && span.name != kind.sample.items().front().name;
    kind.first_end = std::min(kind.first_end, span.end);
    kind.sample.Add(seen);
    kind.slowest.push_back(seen);
    if (kind.slowest.size() == 2 * kSlowest) KeepSlowest(kind.slowest);
  }

  // With `needs_ids`, spans that all have the same name are not requests.
  std::vector<RequestKind> Finish(const store::Trace& trace, bool needs_ids) {
    const auto describe = [&](const Seen& seen) {
      return Request{{seen.start, seen.start + seen.length},
                     trace.strings()[seen.name],
                     trace.tracks()[seen.track].tid};
    };
    std::vector<RequestKind> kinds;
    for (auto& [id, family] : families_) {
      if (family.sample.seen() < kFewest || (needs_ids && !family.has_ids)) continue;
      const std::vector<Seen>& sample = family.sample.items();
      RequestKind& kind = kinds.emplace_back();
      kind.median = describe(Median(sample));
      kind.name = family.has_ids ? WithoutDigits(kind.median.name) : kind.median.name;
      kind.count = family.sample.seen();
      kind.p95 = Quantile(sample, 0.95).length;
      kind.spread = Median(sample).length - Quantile(sample, 0.25).length;
      KeepSlowest(family.slowest);
      for (const Seen& seen : family.slowest) {
        // Requests that began before any had ended were warming up.
        if (seen.start >= family.first_end) kind.slowest.push_back(describe(seen));
      }
    }
    return kinds;
  }

 private:
  static constexpr size_t kMaxFamilies = 256;
  static constexpr size_t kFewest = 10;
  static constexpr size_t kSlowest = 64;

  struct Seen {
    int64_t length = 0;
    int64_t start = 0;
    model::StringId name = 0;
    uint32_t track = 0;

    bool operator<(const Seen& other) const { return length < other.length; }
  };
  struct Family {
    Reservoir<Seen, 4096> sample;
    std::vector<Seen> slowest;
    int64_t first_end = model::kMaxTime;
    bool has_ids = false;
  };

  static void KeepSlowest(std::vector<Seen>& seen) {
    std::sort(seen.rbegin(), seen.rend());
    seen.resize(std::min(seen.size(), kSlowest));
  }

  std::map<uint32_t, Family> families_;
};

}  // namespace tracerd::job
