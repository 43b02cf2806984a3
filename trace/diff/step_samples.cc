#include "trace/diff/step_samples.h"

#include <cmath>

#include "base/statistics.h"
#include "trace/analysis/intervals.h"
#include "trace/analysis/nesting.h"
#include "trace/job/survey.h"
#include "trace/job/sweep.h"

namespace tracerd::diff {
namespace {

constexpr size_t kMaxSamples = 256;
constexpr int64_t kShortestGap = 100'000;

// A busy machine's scheduler makes shorter delays of its own.
constexpr float kShortestStall = 25e6;

float StallIn(float time, float usual) {
  const float excess = time - usual;
  return usual > 0 && excess >= std::max(kShortestStall, usual / 2) ? excess : 0;
}

// Adds one rank's steps of one kind.
class Sampler {
 public:
  Sampler(const job::RankProfile& profile, std::vector<const job::Step*> steps,
          StepSamples& samples)
      : profile_(profile),
        reader_(*profile.reader),
        origins_(reader_.trace(), reader_.correlator()),
        steps_(std::move(steps)),
        samples_(samples),
        first_(samples.lengths.size()),
        first_cell_(samples.cells.size()),
        accounted_(steps_.size()) {}

  void Run() {
    for (const job::Step* step : steps_) samples_.lengths.push_back(step->length());
    for (const size_t block : reader_.trace().BlocksOf(profile_.process)) {
      const model::TrackKind kind = reader_.trace().TrackOf(block).kind;
      if (kind == model::TrackKind::kThread && HoldsSample(reader_.trace().blocks()[block]))
        AddThread(block);
      if (kind == model::TrackKind::kStream) AddStream(block);
    }
    AddGaps();
    Cell& rest = NewCell();
    rest.name = kOutsideOps;
    for (size_t i = 0; i < steps_.size(); ++i)
      rest.times[i] = static_cast<float>(std::max<int64_t>(steps_[i]->length() - accounted_[i], 0));
    reader_.correlator().Forget();
    SeparateDelays();
  }

 private:
  Cell& NewCell() {
    Cell& cell = samples_.cells.emplace_back();
    cell.first_step = first_;
    cell.times.resize(steps_.size());
    return cell;
  }

  struct Site {
    size_t cell = 0;
    std::map<model::FrameId, int64_t> by_line;
    int64_t blocked = 0;
    int64_t in_model = 0;
    int64_t sampled = 0;
  };

  void SampleGap(job::GapSampler& sampler, job::Interval gap, model::FrameId next_line,
                 Site& site) {
    const job::OpLines& ops = reader_.marks(profile_.process).op_lines;
    for (int64_t at = gap.start, until = gap.end; at < gap.end;
         at = std::exchange(until, gap.end)) {
      const analysis::Sample* sample = sampler.FindInGap(gap, next_line, at, until);
      if (sample == nullptr) continue;
      site.by_line[reader_.stacks().BlamedLineOf(sample->stack, ops)] += until - at;
      site.sampled += until - at;
      if (reader_.stacks().IsModelWork(*sample, ops, true)) site.in_model += until - at;
      site.blocked += sample->is_running() ? 0 : until - at;
    }
  }

  // A line that runs no op would be lost in all the time outside ops. Each long gap is known by the
  // line of the op that follows it, and named after the line that samples saw most in it.
  void AddGaps() {
    const auto threads = reader_.SamplesOf(profile_.process);
    const auto own = threads->find(profile_.tid);
    job::GapSampler sampler(threads, profile_.tid, {});
    for (const job::Step* step : steps_)
      samples_.core_waits.push_back(analysis::CoreWaitIn(sampler.samples(), *step));
    if (own == threads->end()) return;
    job::Lane lane = job::ThreadLane(profile_, profile_.tid);
    std::map<model::FrameId, Site> sites;
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (int64_t now = steps_[i]->start; now < steps_[i]->end;) {
        const job::Segment* segment = lane.Peek(now);
        const bool is_open = segment != nullptr && segment->start <= now;
        const job::Interval gap{now, std::min(steps_[i]->end, segment == nullptr ? model::kMaxTime
                                                              : is_open          ? segment->end
                                                                                 : segment->start)};
        now = gap.end;
        if ((is_open && segment->cause != job::Cause::kPython) || gap.length() < kShortestGap ||
            analysis::Overlap(in_spans_, gap) != 0)
          continue;
        const auto [site, is_new] =
            sites.try_emplace(is_open ? segment->line : 0, Site{samples_.cells.size(), {}});
        if (is_new) NewCell().name = kOutsideOps;
        Add(samples_.cells[site->second.cell], i, gap.length(), false);
        SampleGap(sampler, gap, site->first, site->second);
      }
    }
    NameGaps(sites);
  }

  void NameGaps(const std::map<model::FrameId, Site>& sites) {
    for (const auto& [line, site] : sites) {
      Cell& cell = samples_.cells[site.cell];
      // torch's own Python, and its wait for the backward pass, stay with the rest.
      if (site.in_model >= site.sampled / 2) {
        std::ranges::fill(cell.times, 0);
        continue;
      }
      for (size_t i = 0; i < steps_.size(); ++i)
        accounted_[i] += std::llround(std::min<double>(cell.times[i], model::kMaxTime));
      cell.is_gap = true;
      cell.place = reader_.PlaceOf(
          std::ranges::max_element(site.by_line, {}, [](auto each) { return each.second; })->first);
      cell.is_blocked = site.blocked > site.sampled / 2;
    }
  }

  // A busy machine interrupts most steps somewhere, but any one op in few of them. Long stalls that
  // keep coming in one place are the job's own, and get a cell.
  void SeparateDelays() {
    constexpr size_t kFewestStalls = 3;
    const std::span<Cell> cells = std::span(samples_.cells).subspan(first_cell_);
    std::array<double, 2> all_stalled{};  // on the host, and on the GPU
    for (Cell& cell : cells) {
      cell.usual = Median(cell.times);
      for (const float time : cell.times)
        all_stalled[cell.on_gpu() ? 1 : 0] += StallIn(time, cell.usual);
    }
    std::vector<Cell> recurring;
    for (Cell& cell : cells) {
      if (cell.is_loader) continue;
      Cell stalls = cell;
      stalls.name += ", in some steps";
      stalls.calls = stalls.usual = 0;
      stalls.times.clear();
      double stalled = 0;
      size_t count = 0;
      for (float& time : cell.times) {
        const float stall = stalls.times.emplace_back(StallIn(time, cell.usual));
        stalled += stall;
        count += stall > 0 ? 1 : 0;
        const bool is_interrupted = !cell.on_gpu() && cell.usual > 0 && time > 2.5F * cell.usual;
        if (stall > 0 || is_interrupted) time = cell.usual;
      }
      if (count >= kFewestStalls && stalled * 3 >= all_stalled[cell.on_gpu() ? 1 : 0]) {
        recurring.push_back(std::move(stalls));
      }
    }
    for (Cell& cell : cells) cell.usual *= static_cast<float>(steps_.size());
    std::move(recurring.begin(), recurring.end(), std::back_inserter(samples_.cells));
  }

  // Of the first sampled step that ends after that time.
  size_t IndexAfter(int64_t time) const {
    return std::partition_point(steps_.begin(), steps_.end(),
                                [&](const job::Step* step) { return step->end <= time; }) -
           steps_.begin();
  }

  bool HoldsSample(const model::BlockInfo& block) const {
    const size_t index = IndexAfter(block.from);
    return index < steps_.size() && steps_[index]->start <= block.to;
  }

  std::optional<size_t> SampleAround(int64_t start, int64_t end) const {
    const size_t index = IndexAfter(start);
    const bool is_inside =
        index < steps_.size() && steps_[index]->start <= start && end <= steps_[index]->end;
    return is_inside ? std::optional(index) : std::nullopt;
  }

  void AddThread(size_t index) {
    constexpr model::KindSet kKinds =
        model::SetOf(model::EventKind::kOp, model::EventKind::kSpan, model::EventKind::kModule);
    const model::EventBlock block = reader_.trace().ReadEvents(index);
    const std::vector<analysis::Nesting> nesting = analysis::MeasureNesting(block, kKinds);
    const bool is_own_thread = reader_.trace().TrackOf(index).tid == profile_.tid;
    for (size_t i = 0; i < nesting.size(); ++i) {
      const model::Event& event = block.events[i];
      if (!IsIn(event.kind, kKinds) || event.Has(model::Event::kAsync)) continue;
      const model::Role role = reader_.trace().MeaningOf(event).role;
      const bool is_op = event.kind == model::EventKind::kOp;
      // Another thread's spans run beside the step, and one that crosses steps belongs to none.
      if (role == model::Role::kStep || role == model::Role::kCollective ||
          (!is_op && !is_own_thread))
        continue;
      const std::optional<size_t> sample = SampleAround(event.start, event.end);
      if (!sample) continue;
      Add(CellOf(event, 0), *sample, nesting[i].self, !event.Has(model::Event::kContinues));
      accounted_[*sample] += nesting[i].self;
      if (!is_op && (in_spans_.empty() || event.start >= in_spans_.back().end))
        in_spans_.push_back({event.start, event.end});
    }
  }

  // Work belongs to the step that launched it.
  void AddStream(size_t index) {
    const model::EventBlock block = reader_.trace().ReadEvents(index);
    const std::vector<model::Link> links = reader_.LinksOf(index, block);
    for (size_t i = 0; i < links.size(); ++i) {
      const model::Event& work = block.events[i];
      const model::Link& link = links[i];
      const int64_t time = link.Has(model::Link::kHasLaunch) ? link.launch_start : work.start;
      const std::optional<size_t> sample = SampleAround(time, time);
      if (!model::IsDeviceWork(work.kind) || !sample) continue;
      const model::Event op{.link = link.forward,
                            .name = link.Has(model::Link::kHasOp) ? link.op_name : work.name,
                            .stack = link.stack,
                            .module = link.module};
      Add(CellOf(op, work.name), *sample, work.end - work.start, true);
    }
  }

  Cell& CellOf(const model::Event& event, model::StringId kernel) {
    const bool is_module = event.kind == model::EventKind::kModule;
    const analysis::OpOrigin origin = origins_.Find(profile_.process, event);
    const model::FrameId line = is_module ? 0 : reader_.LineOf(origin.line);
    const auto [known, is_new] = cells_.try_emplace(
        std::array{is_module ? 0 : event.name, kernel, line, origin.module, origin.module_base},
        samples_.cells.size());
    if (!is_new) return samples_.cells[known->second];
    Cell& cell = NewCell();
    cell.is_op = event.kind == model::EventKind::kOp;
    cell.is_loader = reader_.trace().MeaningOf(event).role == model::Role::kLoaderWait;
    cell.name = is_module    ? kOutsideOps
                : cell.is_op ? std::string(reader_.NameOf(event.name))
                             : model::RequestFamily(reader_.NameOf(event.name));
    cell.kernel = reader_.trace().strings()[kernel];
    cell.module = origins_.ModuleName(origin.module, origin.module_base);
    cell.place = reader_.PlaceOf(line);
    return cell;
  }

  static void Add(Cell& cell, size_t sample, int64_t time, bool is_call) {
    cell.times[sample] += static_cast<float>(time);
    cell.calls += is_call ? 1 : 0;
  }

  const job::RankProfile& profile_;
  job::Reader& reader_;
  analysis::OriginFinder origins_;
  std::vector<const job::Step*> steps_;
  StepSamples& samples_;
  size_t first_;  // of its steps, among all ranks'
  size_t first_cell_;
  std::vector<int64_t> accounted_;
  std::vector<job::Interval> in_spans_;  // whose cells hold the gaps inside them
  absl::flat_hash_map<std::array<uint32_t, 5>, size_t> cells_;
};

// Runs of neighbours, spread over the whole: single steps at a fixed stride could all miss, or all
// hit, what happens in every nth.
std::vector<const job::Step*> ChooseSteps(const job::RankProfile& profile, uint32_t kind,
                                          size_t limit) {
  constexpr size_t kRuns = 8;
  std::vector<const job::Step*> all;
  for (const job::Step& step : profile.steps) {
    if (step.kind == kind && !step.is_left_out && step.is_detailed) all.push_back(&step);
  }
  if (all.size() <= limit || limit < kRuns) return Thinned(all, limit);
  std::vector<const job::Step*> chosen;
  for (size_t run = 0; run < kRuns; ++run) {
    const auto first = all.begin() + static_cast<ptrdiff_t>(run * all.size() / kRuns);
    chosen.insert(chosen.end(), first, first + static_cast<ptrdiff_t>(limit / kRuns));
  }
  return chosen;
}

}  // namespace

absl::StatusOr<std::vector<StepSamples>> SampleSteps(std::span<store::Trace> traces) {
  std::deque<job::Reader> readers;
  for (store::Trace& trace : traces) readers.emplace_back(trace);
  const std::vector<job::RankProfile> profiles = job::FindRanks(readers);
  std::map<std::string, StepSamples> by_kind;
  for (const job::RankProfile& profile : profiles) {
    for (uint32_t kind = 0; kind < profile.kinds.size(); ++kind) {
      std::vector<const job::Step*> steps =
          ChooseSteps(profile, kind, std::max<size_t>(kMaxSamples / profiles.size(), 1));
      if (steps.empty()) continue;
      StepSamples& samples = by_kind[profile.kinds[kind].name];
      samples.kind = profile.kinds[kind].name;
      samples.trains = profile.kinds[kind].trains;
      samples.steps += profile.kinds[kind].steps;
      samples.time += profile.kinds[kind].time;
      samples.has_steps |= profile.has_steps;
      samples.has_samples |= profile.has_samples;
      samples.has_gpu |= profile.gpu.has_value();
      if (samples.views.empty()) samples.views = profile.views;
      Sampler(profile, std::move(steps), samples).Run();
    }
  }
  for (const store::Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  std::vector<StepSamples> kinds;
  for (auto& [name, samples] : by_kind) {
    for (Cell& cell : samples.cells) {
      cell.calls /= static_cast<double>(samples.lengths.size());
      cell.usual /= static_cast<float>(samples.lengths.size());
    }
    if (samples.time > 0) kinds.push_back(std::move(samples));
  }
  std::stable_sort(kinds.begin(), kinds.end(),
                   [](const StepSamples& a, const StepSamples& b) { return a.time > b.time; });
  return kinds;
}

}  // namespace tracerd::diff
