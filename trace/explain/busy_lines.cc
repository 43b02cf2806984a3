#include "trace/explain/busy_lines.h"

#include <fmt/format.h>

#include "base/statistics.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

struct WaitWords {
  std::string_view activity;
  std::string_view advice;
};
constexpr std::string_view kDoItElsewhere =
    "do it less often, or on a background thread, so that the loop need not wait";
// In the order of model::Wait.
constexpr std::array<WaitWords, model::kWaitNames.size()> kWaitWords = {{
    {"computing",
     "make that line faster or run it less often, or move it to a DataLoader's worker or another "
     "process"},
    {"waiting", kDoItElsewhere},
    {"sleeping", "remove the sleep, or wait for the event that it stands for"},
    {"waiting on a socket", "send less often or in batches, or from a background thread"},
    {"waiting on a pipe",
     "make the process at the other end faster, or do not wait for it in each step"},
    {"waiting on a socket or a pipe", kDoItElsewhere},
    {"waiting for a lock or a queue",
     "make the work that it waits for faster, or start that work earlier"},
    {"waiting for a child process", "run the command less often, or do not wait for it"},
    {"waiting for a file",
     "read ahead or write in the background, do it less often, or use faster storage"},
    {"waiting for the GIL", ""},
    {"stopped", "something stopped the process, such as a debugger or SIGSTOP"},
}};

// Checkpoints are written from many lines, and are one cost.
constexpr model::FrameId kCheckpoints = UINT32_MAX;

template <typename Key>
std::vector<std::pair<Key, int64_t>> LargestFirst(const std::map<Key, int64_t>& times) {
  std::vector<std::pair<Key, int64_t>> sorted(times.begin(), times.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& each) { return each.second; });
  return sorted;
}

struct Tally {
  BusyLine line;
  std::map<model::FrameId, int64_t> by_stack;
};

BusyLine Finish(const job::RankProfile& profile, Tally tally) {
  const job::Reader& reader = *profile.reader;
  const job::OpLines& ops = profile.reader->marks(profile.process).op_lines;
  std::map<model::FrameId, int64_t> by_line;
  for (const auto& [stack, time] : tally.by_stack)
    by_line[reader.stacks().BlamedLineOf(stack, ops)] += time;
  const auto lines = LargestFirst(by_line);
  BusyLine& busy = tally.line;
  for (const auto& [line, time] : lines) busy.lines.emplace_back(reader.PlaceOf(line), time);
  for (const auto& [stack, time] : LargestFirst(tally.by_stack)) {
    if (busy.stack == 0 && reader.stacks().BlamedLineOf(stack, ops) == lines.front().first)
      busy.stack = stack;
  }
  const bool stands_out = lines.front().second >= busy.time / 3 || busy.saves;
  busy.place = reader.PlaceOf(stands_out ? lines.front().first : busy.call_site);
  return std::move(busy);
}

// The library's frame that the line calls, and the innermost.
std::string DescribeCallee(const job::RankProfile& profile, const BusyLine& busy) {
  const job::Reader& reader = *profile.reader;
  const std::vector<model::Frame>& frames = reader.trace().frames();
  model::FrameId called = 0;
  for (model::FrameId id = busy.stack; id != 0; id = frames[id].caller) {
    if (reader.PlaceOf(id) == busy.lines.front().first) break;
    called = id;
  }
  if (called == 0) return "";
  const auto name = [&](model::FrameId id) {
    const job::Place place = reader.PlaceOf(id);
    const std::string_view package = model::PackageOf(place.file);
    return fmt::format("{} ({}{}{})", place.function, package, package.empty() ? "" : ", ",
                       job::ShortPlace(place));
  };
  return fmt::format("it calls {}{}", name(called),
                     called != busy.stack ? ", and is mostly in " + name(busy.stack) : "");
}

class OtherWorkTally {
 public:
  OtherWorkTally(const job::RankProfile& profile, std::span<const job::Interval> waits)
      : profile_(profile), reader_(*profile.reader), waits_(waits) {}

  template <typename Predicate>
  void AddProcess(uint32_t process, Predicate counts) {
    const auto threads = reader_.SamplesOf(process);
    const bool is_ours = process == profile_.process;
    for (const auto& [tid, thread] : *threads) {
      if (is_ours && tid == profile_.tid) continue;
      for (const analysis::Sample& sample : thread.samples) {
        const int64_t time = counts(sample) ? sample.OwnTimeIn(waits_) : 0;
        if (time == 0) continue;
        // Pools' threads and processes do one job between them.
        const model::FrameId line = reader_.stacks().BlamedLineOf(sample.stack, {});
        times_[line != 0 ? line : sample.stack] += time;
        who_.try_emplace(line != 0 ? line : sample.stack, process, tid);
        all_ += time;
      }
    }
  }

  std::optional<OtherWork> Largest() const {
    if (times_.empty()) return std::nullopt;
    const model::FrameId line = LargestFirst(times_).front().first;
    const auto& [process, tid] = who_.at(line);
    const std::string who =
        process == profile_.process
            ? "thread " + tid
            : fmt::format("child process {}", reader_.trace().processes()[process].pid);
    return OtherWork{who, reader_.PlaceOf(line), times_.at(line)};
  }
  int64_t all() const { return all_; }

 private:
  const job::RankProfile& profile_;
  job::Reader& reader_;
  std::span<const job::Interval> waits_;
  std::map<model::FrameId, int64_t> times_;
  std::map<model::FrameId, std::pair<uint32_t, std::string>> who_;
  int64_t all_ = 0;
};

}  // namespace

std::string_view DescribeWait(model::Wait wait) {
  return kWaitWords[static_cast<size_t>(wait)].activity;
}

void BusyLine::Limit(int64_t most) {
  if (time <= most) return;
  const double share = Ratio(most, time);
  time = most;
  in_native_code = Scaled(in_native_code, share);
  for (int64_t& part : by_wait) part = Scaled(part, share);
  for (auto& [line, part] : lines) part = Scaled(part, share);
}

model::Wait BusyLine::wait() const {
  return static_cast<model::Wait>(std::ranges::max_element(by_wait) - by_wait.begin());
}

bool BusyLine::IsIdle(const job::RankProfile& profile) const {
  const job::CodeRoles below = profile.reader->stacks()[stack].roles_below_own;
  return !profile.trains && wait() != model::Wait::kNone &&
         (below & job::AnyOfCode(model::CodeRole::kNetworkWait, model::CodeRole::kChildWait)) ==
             job::AnyOfCode(model::CodeRole::kNetworkWait);
}

bool BusyLine::LooksLikeOps(const job::RankProfile& profile) const {
  const bool is_in_queue = profile.reader->stacks()[stack].Has(model::CodeRole::kWorkWait);
  const int64_t locked = is_in_queue ? 0 : by_wait[static_cast<size_t>(model::Wait::kLock)];
  return profile.ops == 0 && !saves && in_native_code + locked > time / 2;
}

std::string BusyLine::Activity() const {
  return saves ? "saving a checkpoint" : std::string(DescribeWait(wait()));
}

std::string BusyLine::Describe() const {
  return Activity() + (place.empty() ? "" : " in " + job::FunctionAndPlace(place));
}

std::string BusyLine::Advice() const {
  if (saves)
    return "save less often, or in the background, as torch.distributed.checkpoint.async_save does";
  return std::string(kWaitWords[static_cast<size_t>(wait())].advice);
}

std::vector<std::string> BusyLine::Evidence(const job::RankProfile& profile) const {
  constexpr size_t kMostLines = 3;
  std::vector<std::string> states;
  const auto add_state = [&](std::string_view name, int64_t part) {
    if (Ratio(part, time) >= 0.05)
      states.push_back(fmt::format("{} {}", name, Percent(part, time)));
  };
  add_state("running Python", by_wait[0] - in_native_code);
  add_state("running native code", in_native_code);
  for (size_t i = 1; i < by_wait.size(); ++i) add_state(kWaitWords[i].activity, by_wait[i]);
  std::vector<std::string> evidence = {fmt::format("of that time: {}", fmt::join(states, ", "))};
  if (std::string callee = DescribeCallee(profile, *this); !callee.empty())
    evidence.push_back(std::move(callee));
  const job::Place site = saves ? place : profile.reader->PlaceOf(call_site);
  if (site != place) evidence.push_back("the loop calls it from " + job::FunctionAndPlace(site));
  if (Ratio(lines.front().second, time) >= 0.9) return evidence;
  for (const auto& [line, part] : std::span(lines).first(std::min(lines.size(), kMostLines))) {
    if (Ratio(part, time) >= 0.1)
      evidence.push_back(
          fmt::format("{} is in {}", Percent(part, time), job::FunctionAndPlace(line)));
  }
  return evidence;
}

std::vector<BusyLine> FindBusyLines(const job::RankProfile& profile,
                                    std::span<const job::SampledGap> gaps) {
  const job::Stacks& stacks = profile.reader->stacks();
  const job::OpLines& ops = profile.reader->marks(profile.process).op_lines;
  absl::flat_hash_map<model::FrameId, model::FrameId> sites;  // by stack
  std::map<model::FrameId, Tally> tallies;
  for (const job::SampledGap& gap : gaps) {
    const job::StackFacts& facts = stacks[gap.stack];
    if (gap.wait == model::Wait::kGil || facts.Imports()) continue;
    const auto [site, is_new] = sites.try_emplace(gap.stack);
    if (is_new) site->second = facts.saves ? kCheckpoints : stacks.CallSiteOf(gap.stack, ops);
    Tally& tally = tallies[site->second];
    tally.by_stack[gap.stack] += gap.length();
    BusyLine& line = tally.line;
    line.call_site = site->second;
    line.saves = facts.saves;
    line.time += gap.length();
    line.by_wait[static_cast<size_t>(gap.wait)] += gap.length();
    if (gap.wait == model::Wait::kNone && !gap.holds_gil) line.in_native_code += gap.length();
    if (line.intervals.empty() || line.intervals.back().end != gap.start)
      line.intervals.push_back(gap);
    line.intervals.back().end = gap.end;
  }
  std::vector<BusyLine> lines;
  for (auto& [site, tally] : tallies) {
    if (site != 0 && tally.line.time > 0) lines.push_back(Finish(profile, std::move(tally)));
  }
  std::ranges::stable_sort(lines, std::greater(), &BusyLine::time);
  return lines;
}

std::optional<OtherWork> FindGilHolder(const job::RankProfile& profile,
                                       std::span<const job::Interval> waits) {
  OtherWorkTally tally(profile, waits);
  tally.AddProcess(profile.process,
                   [](const analysis::Sample& sample) { return sample.holds_gil; });
  return tally.Largest();
}

std::optional<OtherWork> FindAwaitedWork(const job::RankProfile& profile,
                                         std::span<const job::Interval> waits) {
  int64_t waited = 0;
  for (const job::Interval& wait : waits) waited += wait.length();
  const std::vector<model::Process>& processes = profile.reader->trace().processes();
  const job::Stacks& stacks = profile.reader->stacks();
  // A thread that sleeps or waits for I/O may just be idle, so one that runs comes first.
  const auto runs = [](const analysis::Sample& sample) { return sample.is_running(); };
  const auto fetches = [&](const analysis::Sample& sample) {
    return stacks[sample.stack].own != 0 && sample.wait != model::Wait::kLock &&
           (stacks[sample.stack].roles_below_own &
            job::AnyOfCode(model::CodeRole::kChildWait, model::CodeRole::kNetworkWait)) == 0;
  };
  for (const bool only_running : {true, false}) {
    OtherWorkTally tally(profile, waits);
    for (uint32_t process = 0; process < processes.size(); ++process) {
      if (process != profile.process && processes[process].parent_pid != profile.pid) continue;
      tally.AddProcess(process, [&](const analysis::Sample& sample) {
        return only_running ? runs(sample) : fetches(sample);
      });
    }
    if (tally.all() >= waited / 2) return tally.Largest();
  }
  return std::nullopt;
}

std::shared_ptr<const std::vector<analysis::Sample>> OwnSamples(const job::RankProfile& profile) {
  auto threads = profile.reader->SamplesOf(profile.process);
  const auto own = threads->find(profile.tid);
  if (own == threads->end()) return std::make_shared<std::vector<analysis::Sample>>();
  return {threads, &own->second.samples};
}

int64_t PeriodOf(const job::RankProfile& profile) {
  int64_t time = 0;
  int64_t count = 0;
  const auto samples = OwnSamples(profile);
  for (const analysis::Sample& sample : *samples) {
    time += sample.length();
    count += sample.count;
  }
  return time / std::max<int64_t>(count, 1);
}

}  // namespace tracerd::explain
