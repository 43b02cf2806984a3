#include "trace/job/gap_sampler.h"

#include <bit>

#include "base/statistics.h"

namespace tracerd::job {
namespace {

// A stack is read up to about this long after its sample's time. Shorter gaps are the interpreter's
// way from one op to the next.
constexpr int64_t kShortestGap = 100'000;
constexpr int64_t kPeriodsOfAShortGap = 3;
constexpr size_t kSamplesOfLikeGaps = 8;
constexpr size_t kSamplesForThePeriod = 64;
constexpr int64_t kLongestPeriod = 1'000'000'000;
constexpr int64_t kShortestOp = 1'000'000;
constexpr int64_t kEndOfAnOp = 300'000;

// Pauses vary by half of the period, so by then a run's first sample has been taken.
int64_t FirstTakenBy(const analysis::Sample& run) {
  return run.count == 1 ? run.end : run.start + run.period() + run.period() / 2;
}

}  // namespace

GapSampler::GapSampler(std::shared_ptr<const analysis::SampledThreads> threads,
                       const std::string& tid, LikeGaps like_gaps)
    : threads_(std::move(threads)), like_gaps_(std::move(like_gaps)) {
  if (const auto own = threads_->find(tid); own != threads_->end()) samples_ = own->second.samples;
  std::vector<int64_t> periods;
  for (const analysis::Sample& sample :
       samples_.first(std::min(samples_.size(), kSamplesForThePeriod)))
    periods.push_back(sample.period());
  period_ = std::min(Median(std::move(periods)), kLongestPeriod);
}

void GapSampler::Divide(Interval whole) {
  pieces_.clear();
  for (auto run = std::ranges::upper_bound(samples_, whole.start, {}, &Interval::end);
       run != samples_.end() && FirstTakenBy(*run) <= whole.end; ++run) {
    const int64_t start = std::max(run->start + run->period() / 2, whole.start);
    if (!pieces_.empty() && run[-1].end == run->start) pieces_.back().end = start;
    pieces_.push_back({{start, run->end + std::min(run->period() / 2, whole.end - run->end)},
                       static_cast<size_t>(run - samples_.begin())});
    if (pieces_.size() > 1) pieces_.end()[-2].end = std::min(pieces_.end()[-2].end, start);
  }
}

void GapSampler::DivideByLikeGaps(Interval gap, model::FrameId next_line) {
  auto& recent = like_gaps_[{next_line, std::bit_width(static_cast<uint64_t>(gap.length()))}];
  for (const Piece& piece : pieces_) {
    const analysis::Sample& run = samples_[piece.sample];
    // The samples of a run were taken at about even intervals.
    for (int64_t taken = run.end - (std::max<int64_t>(run.end - gap.end, 0) + run.period() - 1) /
                                       run.period() * run.period();
         taken > std::max(gap.start, run.start + run.period() / 2); taken -= run.period()) {
      if (recent.size() == kSamplesOfLikeGaps) recent.erase(recent.begin());
      recent.emplace_back(Ratio(taken - gap.start, gap.length()), piece.sample);
    }
  }
  std::vector points = recent;
  std::ranges::sort(points);
  pieces_.clear();
  for (size_t i = 0; i < points.size(); ++i) {
    const int64_t end =
        i + 1 < points.size()
            ? gap.start + Scaled(gap.length(), (points[i].first + points[i + 1].first) / 2)
            : gap.end;
    pieces_.push_back({{i > 0 ? pieces_.back().end : gap.start, end}, points[i].second});
  }
}

const analysis::Sample* GapSampler::PieceAt(int64_t now, int64_t& until) const {
  const auto piece = std::ranges::upper_bound(pieces_, now, {}, &Interval::end);
  if (piece == pieces_.end()) return nullptr;
  until = std::min(until, piece->start <= now ? piece->end : piece->start);
  return piece->start <= now ? &samples_[piece->sample] : nullptr;
}

const analysis::Sample* GapSampler::FindInGap(Interval gap, model::FrameId next_line, int64_t now,
                                              int64_t& until) {
  if (samples_.empty() || gap.length() < kShortestGap) return nullptr;
  if (std::exchange(divided_, gap) != gap) {
    Divide(gap);
    const auto near = std::min(std::ranges::upper_bound(samples_, gap.start, {}, &Interval::end),
                               samples_.end() - 1);
    if (gap.length() <= kPeriodsOfAShortGap * period_) {
      if (near->start - gap.end < kPeriodsOfAShortGap * period_ &&
          gap.start - near->end < kPeriodsOfAShortGap * period_)
        DivideByLikeGaps(gap, next_line);
    } else if (!pieces_.empty()) {
      // Its edges are the nearest sample's too, unless sampling paused there.
      Piece& first = pieces_.front();
      Piece& last = pieces_.back();
      if ((first.start - gap.start) / 2 <= samples_[first.sample].period()) first.start = gap.start;
      if ((gap.end - last.end) / 2 <= samples_[last.sample].period()) last.end = gap.end;
    }
  }
  return PieceAt(now, until);
}

const analysis::Sample* GapSampler::FindInOp(Interval op, int64_t now, int64_t& until) {
  if (samples_.empty() || op.length() < kShortestOp) return nullptr;
  if (std::exchange(divided_, op) != op) {
    Divide({op.start, op.end - kEndOfAnOp});
    // Equal samples on both sides of an op are one run, though none may have been taken in it.
    std::erase_if(pieces_, [&](const Piece& piece) {
      const analysis::Sample& run = samples_[piece.sample];
      return run.end > op.end - kEndOfAnOp && op.length() / 3 < run.period();
    });
  }
  return PieceAt(now, until);
}

}  // namespace tracerd::job
