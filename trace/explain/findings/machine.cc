// Time in which the job could have run, had the machine given it a core. No line is at fault.
#include <cmath>

#include "base/statistics.h"
#include "trace/analysis/samples.h"
#include "trace/explain/busy_lines.h"
#include "trace/explain/finders.h"
#include "trace/explain/source_text.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

// Means over the judged steps.
struct Machine {
  double usable_cores = 0;
  std::optional<double> quota;
  double throttled_percent = 0;
  std::optional<double> busy_cores;
  double active_threads = 0;
  double job_cores = 0;  // that the trace's processes on its host used
  int busy_processes = 0;
};

using Readings = std::vector<analysis::Reading>;
// Of each of a trace's processes.
using CpuUses = std::map<const store::Trace*, std::vector<Readings>>;

// The mean, in cores, of the readings that were taken with those.
double CoresAt(const Readings& use, const Readings& times) {
  constexpr int64_t kLongestPause = 1'000'000'000;
  double sum = 0;
  for (const analysis::Reading& at : times) {
    const auto next = std::ranges::lower_bound(use, at.time, {}, &analysis::Reading::time);
    if (next != use.end() && next->time - at.time < kLongestPause) sum += next->value / 100;
  }
  return times.empty() ? 0 : sum / static_cast<double>(times.size());
}

Machine ReadMachine(const job::RankProfile& profile, CpuUses& uses) {
  constexpr double kBusyProcess = 0.1;
  constexpr size_t kMostReadings = 256;
  store::Trace& trace = profile.reader->trace();
  const std::vector<job::Interval> judged = profile.JudgedIntervals();
  const auto read = [&](model::Role role) {
    return Thinned(analysis::ReadCounter(trace, profile.process, role,
                                         {judged.front().start, judged.back().end}),
                   kMostReadings);
  };
  const auto mean = [&](model::Role role) { return analysis::MeanOf(read(role)); };
  // These are read only while the process is contended, so the job's use is taken at their times.
  const Readings busy = read(model::Role::kUseOfCores);
  Machine machine{mean(model::Role::kUsableCores).value_or(0), mean(model::Role::kCpuQuota),
                  mean(model::Role::kCpuThrottling).value_or(0), analysis::MeanOf(busy),
                  mean(model::Role::kActiveThreads).value_or(0)};
  std::vector<Readings>& use = uses[&trace];
  for (uint32_t process = 0; process < trace.processes().size(); ++process) {
    if (process == use.size())
      use.push_back(analysis::ReadCounter(trace, process, model::Role::kCpuUse,
                                          {-model::kMaxTime, model::kMaxTime}));
    if (trace.processes()[process].host != trace.processes()[profile.process].host) continue;
    const double cores = CoresAt(use[process], busy);
    machine.job_cores += cores;
    machine.busy_processes += cores >= kBusyProcess ? 1 : 0;
  }
  return machine;
}

std::string Cores(double count) {
  return fmt::format("{:g} core{}", std::round(count * 100) / 100,
                     std::abs(count - 1) < 0.005 ? "" : "s");
}

void BlameQuota(const Machine& machine, double quota, const std::string& waits, Finding& finding) {
  finding.kind = "cpu_quota";
  finding.text = fmt::format("a CPU quota of {} throttles the job: {}", Cores(quota), waits);
  finding.evidence.push_back(fmt::format(
      "its cgroup was throttled in {:.0f}% of the quota's periods", machine.throttled_percent));
  finding.advice = "raise the container's or the cgroup's CPU limit";
  if (machine.active_threads <= std::ceil(quota) + 0.5) return;
  finding.evidence.push_back(fmt::format("it runs {:.0f} threads at once, and sees {}",
                                         machine.active_threads, Cores(machine.usable_cores)));
  finding.advice = fmt::format("set OMP_NUM_THREADS={:.0f} to fit the quota, or raise the limit",
                               std::max(std::floor(quota), 1.0));
}

void BlameThreads(const job::RankProfile& profile, const Machine& machine, const std::string& waits,
                  Finding& finding) {
  finding.kind = "too_many_threads";
  const double each =
      std::max(std::floor(machine.usable_cores / std::max(machine.busy_processes, 1)), 1.0);
  if (machine.active_threads <= each + 0.5 && machine.busy_processes > 1) {
    finding.text = fmt::format("the job's {} busy processes compete for {}: {}",
                               machine.busy_processes, Cores(machine.usable_cores), waits);
    finding.advice = "ask for more cores, or run fewer workers or ranks on this host";
    return;
  }
  finding.text = fmt::format("too many threads: {:.0f} compete for {}{}, and {}",
                             machine.active_threads, Cores(machine.usable_cores),
                             machine.busy_processes > 1
                                 ? fmt::format(" that {} processes share", machine.busy_processes)
                                 : "",
                             waits);
  finding.place = FindInSource(profile.reader->trace(), "set_num_threads(");
  finding.advice = fmt::format(
      "set OMP_NUM_THREADS={0:.0f} or torch.set_num_threads({0:.0f}), or ask for more cores", each);
  if (machine.active_threads > 2 * machine.usable_cores) return;
  finding.doubt = "the other threads do some of the job's work meanwhile, so fewer would save less";
}

// A pool's leader sleeps at each op's end until the last of its threads has had a core.
int64_t TimeAtBarriers(const job::RankProfile& profile) {
  const job::OpLines& ops = profile.reader->marks(profile.process).op_lines;
  return SampledTime(profile, [&](const analysis::Sample& sample) {
    return sample.wait == model::Wait::kLock &&
           profile.reader->stacks().IsModelWork(sample, ops, false);
  });
}

void FindDelaysOf(const job::RankProfile& profile, CpuUses& uses, Findings& findings) {
  constexpr double kThrottledPercent = 10;
  if (!profile.Matters(profile.causes[job::Cause::kCoreWait], kNotableShare)) return;
  const Machine machine = ReadMachine(profile, uses);
  Finding finding = FindingAbout(profile, job::AnyOf(job::Cause::kCoreWait));
  const bool is_crowded = machine.active_threads > machine.usable_cores + 0.5;
  if (is_crowded && !profile.gpu && profile.collectives.empty())
    finding.cost += TimeAtBarriers(profile);
  if (!profile.Matters(finding.cost, kLargeShare)) return;
  finding.each = finding.cost / static_cast<int64_t>(finding.count);
  const std::string waits = fmt::format("it waits {} for a core", PerStep(profile, finding.cost));
  const double others = machine.busy_cores.value_or(0) - machine.job_cores;
  const bool has_neighbours = others >= machine.busy_cores.value_or(0) / 4;
  if (machine.quota && machine.throttled_percent >= kThrottledPercent) {
    BlameQuota(machine, *machine.quota, waits, finding);
  } else if (!machine.busy_cores ||
             (!has_neighbours && !is_crowded && machine.busy_processes <= 1)) {
    finding.text = "the machine holds the job back: " + waits;
    finding.advice = "look for other work on its cores, and for more threads than it has cores";
  } else if (has_neighbours) {
    finding.text = fmt::format("other processes keep the job's cores busy: {}", waits);
    finding.advice =
        "stop or move the other work, which `top` shows, or give the job cores of its own";
  } else {
    BlameThreads(profile, machine, waits, finding);
  }
  if (machine.busy_cores) {
    finding.evidence.push_back(
        fmt::format("of {} that it may use, the job took {:.1f} and other processes {:.1f}",
                    Cores(machine.usable_cores), machine.job_cores, std::max(others, 0.0)));
  }
  findings.push_back(std::move(finding));
}

}  // namespace

void FindMachineDelays(const job::Job& job, Findings& findings) {
  CpuUses uses;
  for (const job::RankProfile& profile : job.profiles) FindDelaysOf(profile, uses, findings);
}

}  // namespace tracerd::explain
