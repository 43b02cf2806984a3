// When each step began and ended. Every reader takes its steps from here.
//
// The first of these that a process has decides: the reader's --step-on; a span that the job
// declared to be a step; the rule that ended steps while it was recorded; torch.profiler's
// ProfilerStep spans. Failing those, the live rules are applied to an imported trace: the end of an
// optimizer's step, or else that of an outermost module call.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/store/trace.h"

namespace tracerd::analysis {

struct StepRange : model::Interval {
  int64_t number = 0;
  // The edge of the recording cut it, so it enters no figure.
  bool is_partial = false;
  // The job's first, which began with the recording and so holds start-up.
  bool is_start_up = false;
};

struct Steps {
  std::vector<StepRange> ranges;  // in order, and apart
  StepRule rule = StepRule::kNone;
  // Whether each is a span of its own, and does not begin where the one before ended.
  bool are_spans = false;
  bool are_recorded = false;  // the agent marked and numbered their ends
  std::string tid;            // of the thread that ended the most
  int64_t idle_time = 0;      // a server's, between its steps

  // One of kStepRuleNames, or "ProfilerStep". Empty without steps.
  std::string_view RuleName() const;
  // Of the steps that are whole and hold no start-up, or 0.
  int64_t MedianLength() const;
};

// For a reader that passes over a process's blocks anyway.
class StepFinder {
 public:
  StepFinder(store::Trace& trace, uint32_t process);

  // The blocks of each thread must come in order.
  void AddThread(const model::EventBlock& block);
  Steps Finish();

 private:
  // In order of precedence.
  enum Source : uint8_t { kChosen, kDeclared, kRecorded, kProfiler, kOptimizer, kModule, kSources };
  struct Mark : model::Interval {
    std::optional<int64_t> number;
    uint32_t object = 0;  // which optimizer or module
    uint32_t track = 0;
    uint64_t spans = 0;  // how many began on its thread while it was open
    bool is_cut = false;
  };
  struct Thread {
    uint64_t spans = 0;
    // Of the step's span that is open: its id, and `spans` when it began.
    std::pair<uint64_t, uint64_t> open_step;
  };

  void AddSpan(const model::EventBlock& block, size_t row, int64_t& optimizer_until);
  void AddStepSpan(const model::EventBlock& block, size_t row);
  void AddEnd(Source source, const model::Event& span, uint32_t object, uint32_t track);
  std::vector<StepRange> FromSpans(std::span<const Mark> marks) const;
  std::vector<StepRange> FromEnds(std::span<const Mark> marks) const;
  void MarkUncovered(std::vector<StepRange>& steps) const;

  store::Trace& trace_;
  uint32_t index_;
  const model::Process& process_;
  bool is_foreign_;  // no agent was there to apply the live rules
  std::vector<model::Interval> coverage_;
  int64_t first_ = model::kMaxTime;
  std::map<uint32_t, Thread> threads_;
  std::array<std::vector<Mark>, kSources> marks_;
};

Steps FindSteps(store::Trace& trace, uint32_t process);

// The number of the step that ran at that time.
std::optional<int64_t> StepAt(std::span<const StepRange> steps, int64_t time);

}  // namespace tracerd::analysis
