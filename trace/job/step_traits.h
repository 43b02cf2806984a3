// Notes what each step did, which decides its kind.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "trace/job/job.h"
#include "trace/model/args.h"

namespace tracerd::job {

struct StepTraits {
  enum class Tokens : uint8_t { kUnknown, kOne, kMany };

  uint64_t spans = 0;  // a bit for each name of user span that began in it
  uint32_t ops = 0;
  // Forward ops that do arithmetic, with gradients enabled and without.
  uint32_t arithmetic = 0;
  uint32_t gradless_arithmetic = 0;
  uint32_t entry = 0;  // the frame that called the model
  Tokens tokens = Tokens::kUnknown;
  bool has_backward = false;
  bool has_optimizer = false;
  bool has_evaluation = false;  // a span that the job declared to be one
};

class TraitFinder {
 public:
  TraitFinder(const Reader& reader, const StepModel& model)
      : reader_(reader), model_(model), traits_(model.steps.size()) {}

  void Add(const model::EventBlock& thread);

  bool trains() const { return trains_; }
  // One for each step.
  const std::vector<StepTraits>& traits() const { return traits_; }
  // One for each bit of StepTraits::spans.
  const std::vector<std::string>& span_names() const { return span_names_; }

 private:
  StepTraits& TraitsAt(int64_t time);
  void AddUserSpan(const model::Event& span, model::Role role);
  void AddForwardOp(const model::Event& op, model::Args args, bool is_in_optimizer);

  const Reader& reader_;
  const StepModel& model_;
  std::vector<StepTraits> traits_;
  StepTraits outside_steps_;
  const Step* step_ = nullptr;
  bool trains_ = false;
  absl::flat_hash_map<model::StringId, uint64_t> bit_by_name_;
  std::vector<std::string> span_names_;
};

}  // namespace tracerd::job
