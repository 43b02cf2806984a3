// Gives the time between a thread's ops to its samples.
//
// A gap's length is exact, and only its lines are sampled. A long one is shared among the samples
// that fell into it. A short one has few or none, so it is shared among the last few that fell into
// any gap like it, each at the point that it had there.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "trace/analysis/samples.h"
#include "trace/job/job.h"

namespace tracerd::job {

class GapSampler {
 public:
  GapSampler(std::shared_ptr<const analysis::SampledThreads> threads, const std::string& tid,
             LikeGaps like_gaps);

  std::span<const analysis::Sample> samples() const { return samples_; }
  const LikeGaps& like_gaps() const { return like_gaps_; }

  // Each returns the sample that stands for `now`, or null, and lowers `until` to when that ends.
  const analysis::Sample* FindInGap(Interval gap, model::FrameId next_line, int64_t now,
                                    int64_t& until);
  // A sample in an op stands for no more than its own period.
  const analysis::Sample* FindInOp(Interval op, int64_t now, int64_t& until);

 private:
  struct Piece : Interval {
    size_t sample = 0;
  };

  // Lists the samples that were taken inside it, each with the time that is nearest to it.
  void Divide(Interval whole);
  void DivideByLikeGaps(Interval gap, model::FrameId next_line);
  const analysis::Sample* PieceAt(int64_t now, int64_t& until) const;

  std::shared_ptr<const analysis::SampledThreads> threads_;
  std::span<const analysis::Sample> samples_;
  int64_t period_ = 0;
  LikeGaps like_gaps_;
  Interval divided_;
  std::vector<Piece> pieces_;
};

}  // namespace tracerd::job
