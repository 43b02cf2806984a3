// What a request is, and when a step or a request is unusually slow. The flight recorder and the
// readers share this, so that what one saves as slow, the other explains as slow.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/args.h"
#include "trace/model/roles.h"
#include "trace/model/serving.h"

namespace tracerd::analysis {

// Whether it is a span of the user's own, and not one that torch or tracerd made.
inline bool IsUserSpan(const model::Event& event, model::Meaning meaning) {
  return event.kind == model::EventKind::kSpan &&
         meaning.Is(model::Role::kNone, model::Role::kEvaluation, model::Role::kCheckpoint);
}

// The span's name, and then its `id` attribute if it has one. That is a coded model::Value.
std::string RequestName(std::string_view name, std::string_view id);

// Such as "POST /embed/17" or "generate req_4", given a request's route and arguments.
std::string RequestLabel(std::string_view route, model::Args args);

// How long some steps or requests usually take.
struct Usual {
  Usual() = default;
  explicit Usual(std::vector<int64_t> lengths);

  // It takes twice the median or more, and the excess is far beyond the spread.
  bool IsOutlier(int64_t length) const;

  int64_t median = 0;
  // From the lower quartile to the median. Frequent outliers would be the upper quartile.
  int64_t spread = 0;
};

}  // namespace tracerd::analysis
