#include "trace/explain/growth_sites.h"

#include <set>

#include "base/statistics.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

// The least that a page has.
constexpr int64_t kPageBytes = 4096;

std::optional<UnusedGraph> FindUnusedGraphIn(const job::RankProfile& profile, job::Interval step,
                                             job::Interval around) {
  job::Reader& reader = *profile.reader;
  store::Trace& trace = reader.trace();
  // An op has the number that the next node will get, so the last op with a number made that node.
  std::map<uint64_t, model::Event> makers;
  std::set<uint64_t> used;
  for (const size_t block : trace.BlocksOf(profile.process)) {
    const model::BlockInfo& info = trace.blocks()[block];
    if (trace.TrackOf(block).kind != model::TrackKind::kThread || info.to < around.start ||
        info.from > around.end)
      continue;
    const bool is_own = trace.TrackOf(block).tid == profile.tid;
    for (const model::Event& op : trace.ReadEvents(block).events) {
      if (op.kind != model::EventKind::kOp) continue;
      if (op.link != 0) used.insert(abi::SequenceNumber(op.link));
      if (is_own && op.IsForwardOp() && op.start >= step.start && op.start < around.end)
        makers.insert_or_assign(abi::SequenceNumber(op.value), op);
    }
  }
  if (used.empty() || makers.empty()) return std::nullopt;
  makers.erase(std::prev(makers.end()));
  std::optional<UnusedGraph> graph;
  const auto is_unused = [&](auto maker) {
    return maker != makers.end() && maker->second.start < step.end && !used.contains(maker->first);
  };
  for (auto maker = makers.begin(); maker != makers.end(); ++maker) {
    if (!is_unused(maker)) continue;
    if (!graph) graph.emplace();
    ++graph->nodes;
    const bool is_summed = trace.MeaningOf(maker->second).Has(model::Meaning::kAdds);
    if (is_unused(std::next(maker)) || (graph->is_summed && !is_summed)) continue;
    graph->is_summed = is_summed;
    graph->place = reader.PlaceOf(
        reader.stacks().BlamedLineOf(maker->second.stack, reader.marks(profile.process).op_lines));
  }
  return graph;
}

}  // namespace

std::optional<UnusedGraph> FindUnusedGraph(const job::RankProfile& profile) {
  constexpr size_t kStepsExamined = 3;
  std::vector<const job::Step*> steps;
  for (const job::Step* step : profile.SettledSteps(0)) {
    if (step->is_detailed) steps.push_back(step);
  }
  std::optional<UnusedGraph> graph;
  for (const job::Step* step : Thinned(steps, kStepsExamined)) {
    // A pipeline runs a step's backward pass in the next.
    const job::Step* next = step != &profile.steps.back() ? step + 1 : step;
    graph = FindUnusedGraphIn(profile, *step, {step->start, next->end});
    if (!graph) break;
  }
  return graph;
}

void DescribeKeptGraph(const UnusedGraph& graph, Finding& finding) {
  finding.place = graph.place;
  finding.text +=
      fmt::format(": each step's autograd graph is kept{}",
                  Clause(graph.is_summed ? "by the sum at" : "which ends at", graph.place));
  finding.evidence.push_back(fmt::format("each step makes {} that no backward pass uses or frees",
                                         Plural(graph.nodes, "autograd node")));
  if (!graph.is_summed)
    finding.doubt = "the trace shows that the graph is built, and not what holds it";
  finding.advice = "keep .item() or .detach() of that tensor, or compute it under torch.no_grad()";
}

std::vector<TouchingLine> FindTouchingLines(const job::RankProfile& profile, uint32_t process,
                                            job::Interval window) {
  job::Reader& reader = *profile.reader;
  const job::OpLines& ops = reader.marks(process).op_lines;
  std::map<std::pair<model::FrameId, bool>, std::pair<int64_t, int64_t>> faults_and_times;
  const auto threads = reader.SamplesOf(process);
  for (const auto& [tid, thread] : *threads) {
    for (const analysis::Sample& sample : thread.samples) {
      if (sample.start < window.start || sample.end > window.end || !sample.is_running()) continue;
      // An idle worker's stack ends at the line of its parent's that forked it.
      if ((reader.stacks()[sample.stack].roles_below_own &
           job::AnyOfCode(model::CodeRole::kLoaderWait)) != 0)
        continue;
      auto& [faults, time] = faults_and_times[{reader.stacks().BlamedLineOf(sample.stack, ops),
                                               reader.stacks().IsModelWork(sample, ops, false)}];
      faults += sample.page_faults;
      time += sample.length();
    }
  }
  std::vector<TouchingLine> lines;
  for (const auto& [key, sums] : faults_and_times) {
    if (key.first != 0)
      lines.push_back(
          {reader.PlaceOf(key.first), Scaled(sums.first, kPageBytes), sums.second, key.second});
  }
  std::ranges::stable_sort(lines, std::greater(), &TouchingLine::bytes);
  return lines;
}

}  // namespace tracerd::explain
