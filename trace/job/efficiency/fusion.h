// Finds, among one stream's kernels, the runs that write to memory what the next one reads back.
#pragma once

#include <map>
#include <vector>

#include "trace/job/efficiency/efficiency.h"
#include "trace/job/reader.h"

namespace tracerd::job {

struct StreamKernel {
  int64_t time = 0;
  model::StringId op = 0;
  model::FrameId line = 0;
  uint32_t traits = 0;  // its own and its op's
};

class FusionFinder {
 public:
  explicit FusionFinder(const Reader& reader) : reader_(reader) {}

  // In the stream's order.
  void AddStream(std::span<const StreamKernel> kernels);
  // Times and counts are multiplied by `weight`.
  void Finish(double weight, Efficiency& out) const;

 private:
  using ByLine = std::map<std::pair<model::StringId, model::FrameId>, Fusible>;

  void Count(std::span<const StreamKernel> run, const StreamKernel& lead, int64_t saving,
             ByLine& by_line) const;

  const Reader& reader_;
  ByLine attention_;
  ByLine chains_;
};

}  // namespace tracerd::job
