// Backward work for gradients that no optimizer uses, as for a backbone that was never frozen, or a
// generator whose output was not detached.
//
// An optimizer's zero_grad drops its gradients, so the next pass sets them anew, and adds to all
// others. Autograd runs the last layers first, so what follows the last new gradient serves only
// those others.
#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"
#include "trace/job/updates.h"

namespace tracerd::explain {
namespace {

using model::Meaning;

// An outermost op.
struct Node {
  model::Event event;
  Meaning meaning;
  bool is_backward = false;
  bool adds = false;
  bool holds_a_pass = false;  // as a reentrant checkpoint does
};

struct Pass {
  std::vector<const model::Event*> ops;
  size_t needed_ops = 0;  // up to the last new gradient
  size_t used = 0;
  size_t unused = 0;  // after that one
  bool follows_optimizer = false;
  bool is_nested = false;

  bool Wastes() const { return follows_optimizer && !is_nested && used != 0 && unused != 0; }
};

// They are neighbours, so that optimizers that take turns are all seen.
std::vector<job::Interval> ChooseSteps(const job::RankProfile& profile) {
  constexpr size_t kMostSteps = 16;
  std::vector<job::Interval> steps;
  for (const job::Step& step : profile.steps) {
    if (!step.is_left_out && step.is_detailed && step.phases[job::Phase::kBackward] > 0)
      steps.push_back(step);
  }
  steps.erase(steps.begin(),
              steps.end() - static_cast<ptrdiff_t>(std::min(steps.size(), kMostSteps)));
  return steps;
}

// An op and those inside it may be in different blocks, so a thread's are sorted together.
void AddNodes(const store::Trace& trace, std::vector<model::Event> ops, std::vector<Node>& nodes) {
  std::ranges::stable_sort(ops, {},
                           [](const model::Event& op) { return std::pair(op.start, -op.end); });
  int64_t outer_end = -model::kMaxTime;
  for (const model::Event& op : ops) {
    const Meaning meaning = trace.MeaningOf(op);
    if (op.start < outer_end) {
      Node& outer = nodes.back();
      outer.adds |= meaning.Has(Meaning::kAdds);
      outer.holds_a_pass |=
          meaning.Has(Meaning::kStoresGradient) && !outer.meaning.Has(Meaning::kStoresGradient);
    } else if (!meaning.Is(model::Role::kStep, model::Role::kOptimizer)) {
      outer_end = op.end;
      nodes.push_back({op, meaning, job::IsBackward(op, meaning.role)});
    }
  }
}

// Of the step's thread, and of autograd's own.
std::vector<Node> ReadNodes(const job::RankProfile& profile,
                            const std::vector<job::Interval>& steps) {
  store::Trace& trace = profile.reader->trace();
  const std::vector<uint32_t>& helpers = profile.reader->marks(profile.process).backward_tracks;
  std::map<uint32_t, std::vector<model::Event>> by_track;
  for (const size_t block : trace.BlocksOf(profile.process)) {
    const model::BlockInfo& info = trace.blocks()[block];
    const model::Track& track = trace.TrackOf(block);
    const bool is_helper = std::ranges::find(helpers, info.track) != helpers.end() &&
                           !profile.updates.contains(track.tid);
    if (track.kind != model::TrackKind::kThread || (track.tid != profile.tid && !is_helper) ||
        analysis::Overlap(steps, {info.from, info.to}) == 0)
      continue;
    for (const model::Event& event : trace.ReadEvents(block).events) {
      if (event.kind == model::EventKind::kOp && !event.Has(model::Event::kAsync) &&
          analysis::IntervalAt(steps, event.start) != nullptr)
        by_track[info.track].push_back(event);
    }
  }
  std::vector<Node> nodes;
  for (auto& [track, ops] : by_track) AddNodes(trace, std::move(ops), nodes);
  std::ranges::stable_sort(nodes, {}, [](const Node& node) { return node.event.start; });
  return nodes;
}

// With gradient accumulation, only the first pass after the optimizer sets any gradient anew.
std::vector<Pass> FindPasses(const job::RankProfile& profile, const std::vector<Node>& nodes) {
  const std::vector<job::Interval>& updates = profile.updates.at(profile.tid);
  std::vector<Pass> passes;
  int64_t last_end = 0;  // of a backward op
  bool is_in_pass = false;
  for (const Node& node : nodes) {
    if (!std::exchange(is_in_pass, node.is_backward) && node.is_backward)
      passes.emplace_back().follows_optimizer =
          analysis::Overlap(updates, {last_end, node.event.start}) > 0;
    if (!node.is_backward) continue;
    last_end = node.event.end;
    Pass& pass = passes.back();
    pass.ops.push_back(&node.event);
    pass.is_nested |= node.holds_a_pass;
    if (!node.meaning.Has(Meaning::kStoresGradient)) continue;
    if (node.adds) {
      ++pass.unused;
    } else {
      ++pass.used;
      pass.unused = 0;
      pass.needed_ops = pass.ops.size();
    }
  }
  // A later micro-batch's pass is the first one's again, but adds to every gradient.
  for (size_t i = 1; i < passes.size(); ++i) {
    if (passes[i].follows_optimizer || passes[i].ops.size() != passes[i - 1].ops.size()) continue;
    auto ops = std::move(passes[i].ops);
    (passes[i] = passes[i - 1]).ops = std::move(ops);
  }
  return passes;
}

// Each line's backward time in the whole trace is divided as it is in these passes.
void AddCost(const job::RankProfile& profile, const std::vector<Pass>& passes, Finding& finding) {
  using enum job::Cause;
  constexpr job::CauseSet kWork = job::AnyOf(kOp, kLayout, kKernel, kLayoutKernel);
  struct Times {
    int64_t unused = 0;
    int64_t all = 0;
  };
  std::map<model::FrameId, Times> by_line;
  for (const Pass& pass : passes) {
    for (size_t i = 0; i < pass.ops.size(); ++i) {
      Times& times = by_line[profile.reader->LineOf(profile.process, *pass.ops[i])];
      const int64_t time = pass.ops[i]->end - pass.ops[i]->start;
      times.all += time;
      times.unused += pass.Wastes() && i >= pass.needed_ops ? time : 0;
    }
  }
  int64_t most = finding.cost = 0;
  for (const auto& [line, times] : by_line) {
    const job::Place place = profile.reader->PlaceOf(line);
    int64_t backward = 0;
    for (const job::Account& account : profile.accounts) {
      if (account.phase == job::Phase::kBackward && IsIn(account.cause, kWork) &&
          account.place == place)
        backward += account.time;
    }
    const int64_t cost = Scaled(backward, Ratio(times.unused, times.all));
    finding.cost += cost;
    if (cost > std::exchange(most, std::max(most, cost))) finding.place = place;
  }
}

}  // namespace

void FindUnusedGradients(const job::RankProfile& profile, Findings& findings) {
  if (!profile.has_steps || !profile.updates.contains(profile.tid)) return;
  const std::vector<job::Interval> steps = ChooseSteps(profile);
  const std::vector<Node> nodes = ReadNodes(profile, steps);
  const std::vector<Pass> passes = FindPasses(profile, nodes);
  const auto example = std::ranges::find_if(passes, &Pass::Wastes);
  if (example == passes.end()) return;

  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kOp, job::Cause::kKernel));
  AddCost(profile, passes, finding);
  if (!profile.Matters(finding.cost, kLargeShare)) return;
  finding.restates = true;
  finding.each = finding.cost / static_cast<int64_t>(finding.count);
  finding.text =
      fmt::format("{} goes to gradients that the optimizer does not use{}",
                  PerStep(profile, finding.cost), Clause("in the backward pass of", finding.place));
  finding.evidence = {
      fmt::format("after zero_grad, a pass sets {} gradients anew, and then adds {} to ones that "
                  "were not cleared",
                  example->used, example->unused)};
  finding.advice =
      "freeze those layers with requires_grad_(False), or detach their output; if they should "
      "learn, give them to the optimizer";
  const auto differs = [&](const Pass& pass) { return pass.follows_optimizer && !pass.Wastes(); };
  if (std::ranges::any_of(passes, differs))
    finding.doubt = "other passes do not do this, so a second optimizer may use the sum";
  findings.push_back(std::move(finding));
}

}  // namespace tracerd::explain
