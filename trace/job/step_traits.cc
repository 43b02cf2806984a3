#include "trace/job/step_traits.h"

#include "trace/analysis/outliers.h"
#include "trace/job/reader.h"
#include "trace/job/updates.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxSpanNames = 64;

// An embedding's second input holds the tokens, and its last dimension is the sequence.
StepTraits::Tokens TokensOf(model::Args args) {
  std::optional<int64_t> length;
  for (const model::Value size : args[model::Key::kInputDims][1].items()) length = size.integer();
  if (!length) return StepTraits::Tokens::kUnknown;
  return length == 1 ? StepTraits::Tokens::kOne : StepTraits::Tokens::kMany;
}

}  // namespace

void TraitFinder::Add(const model::EventBlock& thread) {
  // When the op, the wait for a batch or compilation, and the optimizer's span that are open end.
  int64_t op_end = -model::kMaxTime;
  int64_t upkeep_end = -model::kMaxTime;
  int64_t optimizer_end = -model::kMaxTime;
  for (const model::Event& event : thread.events) {
    if (!model::IsHostSpan(event.kind)) continue;
    const model::Meaning meaning = reader_.trace().MeaningOf(event);
    if (meaning.Is(model::Role::kOptimizer, model::Role::kZeroGrad)) {
      TraitsAt(event.start).has_optimizer = trains_ = true;
      optimizer_end = std::max(optimizer_end, event.end);
    } else if (meaning.Is(model::Role::kLoaderWait, model::Role::kCompile)) {
      upkeep_end = std::max(upkeep_end, event.end);
    } else if (analysis::IsUserSpan(event, meaning)) {
      if (event.start >= std::max(upkeep_end, optimizer_end)) AddUserSpan(event, meaning.role);
    } else if (meaning.role == model::Role::kBackward && event.kind == model::EventKind::kSpan) {
      TraitsAt(event.start).has_backward = trains_ = true;
    } else if (event.kind == model::EventKind::kOp && event.start >= op_end &&
               !event.Has(model::Event::kAsync) &&
               !meaning.Is(model::Role::kStep, model::Role::kCollective)) {
      op_end = event.end;
      ++TraitsAt(event.start).ops;
      if (IsBackward(event, meaning.role)) {
        TraitsAt(event.start).has_backward = trains_ = true;
      } else if (event.start >= upkeep_end) {
        AddForwardOp(event, model::Args(thread.args[event.args]), event.start < optimizer_end);
      }
    }
  }
}

StepTraits& TraitFinder::TraitsAt(int64_t time) {
  if (step_ == nullptr || time < step_->start || time >= step_->end) step_ = model_.StepAt(time);
  return step_ != nullptr ? traits_[step_ - model_.steps.data()] : outside_steps_;
}

void TraitFinder::AddUserSpan(const model::Event& span, model::Role role) {
  const auto [known, is_new] = bit_by_name_.try_emplace(span.name);
  if (is_new) {
    std::string family = model::RequestFamily(reader_.trace().strings()[span.name]);
    const size_t bit = std::ranges::find(span_names_, family) - span_names_.begin();
    if (bit < kMaxSpanNames) known->second = uint64_t{1} << bit;
    if (bit < kMaxSpanNames && bit == span_names_.size()) span_names_.push_back(std::move(family));
  }
  StepTraits& traits = TraitsAt(span.start);
  traits.spans |= known->second;
  traits.has_evaluation |= role == model::Role::kEvaluation;
}

// Inside an optimizer's span, only its closure's ops have gradients enabled.
void TraitFinder::AddForwardOp(const model::Event& op, model::Args args, bool is_in_optimizer) {
  if (is_in_optimizer && !op.IsForwardOp()) return;
  const model::Meaning meaning = reader_.trace().MeaningOf(op);
  StepTraits& traits = TraitsAt(op.start);
  if (reader_.EntryOf(op.stack) != 0) traits.entry = reader_.EntryOf(op.stack);
  if (meaning.Has(model::Meaning::kArithmetic))
    ++(op.IsForwardOp() ? traits.arithmetic : traits.gradless_arithmetic);
  if (meaning.Has(model::Meaning::kEmbedding) && traits.tokens == StepTraits::Tokens::kUnknown)
    traits.tokens = TokensOf(args);
}

}  // namespace tracerd::job
