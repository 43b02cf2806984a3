#include "trace/explain/verdict.h"

#include <fmt/format.h>

#include "base/statistics.h"
#include "trace/analysis/source_notes.h"
#include "trace/explain/finders.h"
#include "trace/explain/run_parts.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

struct Bound {
  const char* key;
  const char* text;
  job::CauseSet causes;
};

// Waiting for a rank is none of these: the job is bound by whatever holds that rank up.
constexpr std::array kBounds = {
    Bound{"host", "host-bound", job::kHostCauses},
    Bound{"input", "input-bound", job::AnyOf(job::Cause::kInput)},
    Bound{"gpu", "GPU-bound", job::kGpuWork},
    Bound{"communication", "communication-bound", job::AnyOf(job::Cause::kTransfer)},
    Bound{"unexplained", "unexplained", job::AnyOf(job::Cause::kQueued)},
};

bool LacksLaunches(const job::RankProfile& profile) {
  return profile.gpu && !profile.gpu->has_launches;
}

// Such as "waiting for launches 61%, kernels 20%".
std::string ListCauses(const job::TimeByCause& causes, job::CauseSet wanted, size_t most) {
  std::vector<job::Cause> order;
  for (size_t i = 0; i < job::kCauses; ++i) {
    const auto cause = static_cast<job::Cause>(i);
    if (IsIn(cause, wanted) && Ratio(causes[cause], causes.Sum()) >= 0.02) order.push_back(cause);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](job::Cause a, job::Cause b) { return causes[a] > causes[b]; });
  order.resize(std::min(order.size(), most));
  std::vector<std::string> parts;
  parts.reserve(order.size());
  for (const job::Cause cause : order) {
    parts.push_back(
        fmt::format("{} {}", job::NameOf(cause).text, Percent(causes[cause], causes.Sum())));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string Range(const std::vector<int64_t>& times) {
  const auto [least, most] = std::minmax_element(times.begin(), times.end());
  const std::string low = FormatDuration(*least);
  const std::string high = FormatDuration(*most);
  return low == high ? low : low + " to " + high;
}

void ListLeftOutSteps(const job::RankProfile& profile, std::vector<std::string>& notes) {
  uint64_t warm_up = 0;
  int64_t warm_up_time = 0;
  std::vector<int64_t> partial;
  for (const job::Step& step : profile.steps) {
    if (step.is_partial) partial.push_back(step.number);
    if (step.is_partial || !step.is_left_out) continue;
    ++warm_up;
    warm_up_time += step.length();
  }
  if (warm_up != 0) {
    const std::string noun = profile.steps.front().is_partial ? "whole step" : "step";
    notes.push_back(fmt::format("left out as warm-up: the first {} ({})",
                                warm_up == 1 ? noun : Plural(warm_up, noun),
                                FormatDuration(warm_up_time)));
  }
  if (partial.empty()) return;
  const std::string steps = partial.size() == 1 ? fmt::format("step {}", partial.front())
                                                : Plural(partial.size(), "step");
  notes.push_back(
      profile.judged_steps == profile.steps.size()
          ? fmt::format("the recording may hold only a part of {}, and has no whole step", steps)
          : fmt::format("left out as partial: {}, which the recording's edge may have cut", steps));
}

void DescribeActivity(const job::Job& job, Verdict& verdict) {
  std::vector<std::string> parts;
  for (const auto& [member, name] : {std::pair(&job::GpuActivity::sms, "SMs"),
                                     {&job::GpuActivity::tensor_cores, "tensor cores"},
                                     {&job::GpuActivity::memory, "memory bandwidth"}}) {
    job::GpuActivity::Mean of_ranks;
    for (const job::RankProfile& profile : job.profiles) {
      if (const std::optional<double> mean = (profile.activity.*member).value())
        of_ranks.Add(*mean);
    }
    if (const std::optional<double> mean = of_ranks.value())
      parts.push_back(fmt::format("{} {:.0f}%", name, *mean));
  }
  if (parts.empty()) return;
  verdict.details.push_back(
      fmt::format("activity while recording, of the whole GPU: {}", fmt::join(parts, ", ")));
}

void ListGpuCaveats(const job::Job& job, std::vector<std::string>& notes) {
  const job::RankProfile& worst = *std::ranges::max_element(
      job.profiles, {}, [](const auto& each) { return each.causes[job::Cause::kUnrecorded]; });
  if (const int64_t time = worst.causes[job::Cause::kUnrecorded]; worst.Matters(time, 0.02)) {
    notes.push_back(fmt::format(
        "the GPU was not recorded for {} of the {} judged, which counts as neither busy nor idle",
        FormatDuration(time), FormatDuration(worst.judged_time)));
  }
  if (std::ranges::any_of(job.profiles, LacksLaunches)) {
    notes.emplace_back(
        "`kernels` has no launches or waits: --record gpu would give kernels their ops, lines and "
        "phases, and find synchronisation and the critical path");
  }
}

void DescribeGpus(const job::Job& job, Verdict& verdict) {
  std::vector<int64_t> computing;
  std::vector<int64_t> steps;
  const job::GpuUse* gpu = nullptr;
  for (const job::RankProfile& profile : job.profiles) {
    if (!profile.gpu || profile.judged_steps == 0) continue;
    gpu = &*profile.gpu;
    const auto count = static_cast<int64_t>(profile.judged_steps);
    computing.push_back(
        profile.causes.Sum(job::AnyOf(job::Cause::kKernel, job::Cause::kLayoutKernel)) / count);
    steps.push_back(profile.judged_time / count);
  }
  if (gpu == nullptr) return;
  if (computing.size() > 1) {
    verdict.details.push_back(fmt::format("each of {} GPUs computes {} of a {} {}",
                                          computing.size(), Range(computing), Range(steps),
                                          job.profiles.front().has_steps ? "step" : "run"));
  } else if (job.trigger.empty()) {
    verdict.details.push_back(fmt::format(
        "the GPU is busy {}, {} of the time from its first kernel to its last, and {} idle",
        FormatDuration(gpu->busy), Percent(gpu->busy, gpu->span),
        Percent(gpu->span - gpu->busy, gpu->span)));
  }
  const std::string idle = ListCauses(
      verdict.causes, ~(job::kGpuWork | job::kInCollectives | job::AnyOf(job::Cause::kUnrecorded)),
      job::kCauses);
  if (!idle.empty()) verdict.details.push_back("GPU idle time by cause, of all time: " + idle);
}

void DescribeCollectives(const job::Job& job, Verdict& verdict) {
  const job::CollectiveTotals& totals = job.collectives;
  if (totals.time == 0) return;
  verdict.details.push_back(
      fmt::format("{} of the ranks' {} in collectives is waiting for the last rank, not transfer",
                  Percent(totals.wait, totals.time), FormatDuration(totals.time)));
  if (Ratio(totals.first_wait, totals.wait) < 0.25) return;
  std::vector<int64_t> starts;
  int64_t skew = 0;
  for (const job::RankProfile& profile : job.profiles) {
    starts.push_back(profile.recorded_from);
    for (const job::Collective& each : profile.collectives) {
      if (each.is_first) skew = std::max(skew, each.wait);
    }
  }
  verdict.details.push_back(
      fmt::format("{} of that is the first collective, for which no rank is blamed: they reach it "
                  "up to {} apart, and their recordings begin {} apart",
                  Percent(totals.first_wait, totals.wait), FormatDuration(skew),
                  FormatDuration(Quantile(starts, 1) - Quantile(starts, 0))));
}

void DescribeRun(const job::RankProfile& profile, Verdict& verdict) {
  const Run run = DivideRun(profile);
  const int64_t whole = run.parts.Sum();
  if (Ratio(run.parts[RunPart::kSteps], whole) > 0.95 || whole <= 0) return;
  std::vector<std::string> parts;
  for (size_t i = 0; i < kRunPartNames.size(); ++i) {
    if (Ratio(run.parts.times[i], whole) < 0.01) continue;
    parts.push_back(
        fmt::format("{} {}", kRunPartNames[i].text, Percent(run.parts.times[i], whole)));
    if (static_cast<RunPart>(i) == RunPart::kStartUp && Ratio(run.imports, whole) >= 0.05)
      parts.back() += fmt::format(" (imports {})", Percent(run.imports, whole));
  }
  verdict.details.push_back(
      fmt::format("the whole run of {}: {}", FormatDuration(whole), fmt::join(parts, ", ")));
}

std::string Summarise(const job::RankProfile& profile, const Verdict& verdict) {
  const job::StepKind& kind = *std::ranges::max_element(profile.kinds, {}, &job::StepKind::time);
  std::vector<std::string> phases;
  for (size_t i = 0; i + 1 < job::kPhaseNames.size() && profile.trains; ++i) {
    if (Ratio(kind.phases.times[i], kind.phases.Sum()) >= 0.05)
      phases.push_back(fmt::format("{} {}", job::kPhaseNames[i],
                                   Percent(kind.phases.times[i], kind.phases.Sum())));
  }
  if (const int64_t other = kind.phases[job::Phase::kOther];
      !phases.empty() && Ratio(other, kind.phases.Sum()) >= 0.25) {
    phases.push_back("the rest " + Percent(other, kind.phases.Sum()));
  }
  const std::string where = phases.empty() ? ListCauses(verdict.causes, ~job::CauseSet{}, 3)
                                           : fmt::format("{}", fmt::join(phases, ", "));
  std::map<std::pair<std::string, uint32_t>, int64_t> by_line;
  job::Place busiest;
  int64_t most = 0;
  for (const job::Account& account : profile.accounts) {
    if (account.name.empty() || account.place.empty()) continue;
    const int64_t time = by_line[{account.place.file, account.place.line}] += account.time;
    if (time > std::exchange(most, std::max(most, time))) busiest = account.place;
  }
  const std::string line =
      most == 0 ? ""
                : fmt::format("; the ops of {} take the most, {}", job::ShortPlace(busiest),
                              Percent(most, profile.causes.Sum()));
  return fmt::format("no one cause stands out in {} of {}: {}{}",
                     profile.has_steps ? "a step" : "the run", FormatDuration(kind.median), where,
                     line);
}

std::string ListChecks(const job::RankProfile& profile) {
  std::vector<std::string_view> checks = {"waits for data", "garbage collection"};
  if (profile.ops != 0) checks.insert(checks.end(), {"costly ops", "recompilation"});
  if (profile.gpu) checks.emplace_back("gaps on the GPU");
  if (!profile.collectives.empty()) checks.emplace_back("communication");
  if (profile.has_steps) checks.emplace_back("slow or slowing steps");
  if (profile.has_samples)
    checks.insert(checks.end(), {"lines outside ops", "waits for a core or the GIL"});
  if (profile.has_samples || profile.has_memory) checks.emplace_back("memory growth");
  return fmt::format("checked for: {}", fmt::join(checks, ", "));
}

// aten::as_strided only fills in a few numbers, in under a microsecond.
std::string DescribeInflation(const job::RankProfile& profile) {
  constexpr int64_t kInflated = 5'000;
  constexpr int64_t kCostOfAnOp = 250;
  if (profile.trivial_op >= kInflated) {
    return fmt::format(
        "host times look inflated by instrumentation: aten::as_strided takes {}, against the "
        "usual 0.4 us",
        FormatDuration(profile.trivial_op));
  }
  const std::vector<std::string>& sources = profile.reader->trace().info().sources;
  if (std::find(sources.begin(), sources.end(), "python") != sources.end()) {
    return "recording every Python call inflates host times; `samples` does not";
  }
  const int64_t time = profile.steps.back().end - profile.steps.front().start;
  const int64_t added = static_cast<int64_t>(profile.ops) * kCostOfAnOp;
  if (Ratio(added, time) < 0.1) return "";
  return fmt::format("the ops are so short that recording them may be {} of the time",
                     Percent(std::min(added, time / 2), time));
}

std::vector<std::string> SuggestSources(const job::Job& job) {
  const auto any = [&](auto has) {
    return std::any_of(job.profiles.begin(), job.profiles.end(), has);
  };
  const bool is_imported = job.traces.front()->info().imported;
  std::vector<std::string> notes;
  const std::vector<std::string>& sources = job.traces.front()->info().sources;
  const auto lacks = [&](const char* source) {
    return !is_imported && std::find(sources.begin(), sources.end(), source) == sources.end();
  };
  if (!any([](const job::RankProfile& r) { return r.ops != 0; })) {
    notes.emplace_back(
        lacks("ops") && job.trigger.empty()
            ? "there are no operators: --record ops,stacks would divide the time further"
            : "there are no torch operators, so the answer rests on spans and samples");
  } else if (!any([](const job::RankProfile& r) { return r.has_stacks; }) &&
             (is_imported || lacks("stacks"))) {
    notes.push_back(fmt::format("there are no Python lines: {} would give them",
                                is_imported ? "with_stack=True" : "--record stacks"));
  }
  const bool is_mostly_python = any([](const job::RankProfile& r) {
    return r.ops != 0 && r.Matters(r.causes[job::Cause::kPython], 0.5);
  });
  if (is_mostly_python && lacks("samples") && lacks("python")) {
    const bool trains = any([](const job::RankProfile& r) { return r.trains; });
    notes.push_back(
        fmt::format("most of the time is outside operators: --record samples would say where{}",
                    trains ? "" : ", and leave out a server's wait for requests"));
  }
  if (!any([](const job::RankProfile& r) { return r.has_memory; })) {
    // RSS shows the host's.
    const bool has_rss = any([](const job::RankProfile& r) { return r.has_samples; });
    if ((is_imported || lacks("memory")) &&
        (!has_rss || any([](const job::RankProfile& r) { return r.gpu.has_value(); }))) {
      notes.push_back(fmt::format("{}memory growth was not checked: that needs {}",
                                  has_rss ? "GPU " : "",
                                  is_imported ? "profile_memory=True" : "--record memory"));
    }
  } else if (!any([](const job::RankProfile& r) {
               return r.judged_steps >= kFewestStepsForGrowth;
             })) {
    notes.push_back(fmt::format("memory growth was not checked: that needs {} steps after warm-up",
                                kFewestStepsForGrowth));
  }
  return notes;
}

void DescribeEfficiency(const job::Efficiency& efficiency, Verdict& verdict) {
  constexpr size_t kMostKinds = 3;
  const job::RankProfile& profile = *efficiency.profile;
  if (!profile.gpu) return;
  if (efficiency.flops > 0 && profile.Matters(profile.causes.Sum(job::kGpuWork), 1.0 / 3)) {
    const double rate = 1e9 * efficiency.flops.value_or(0) * efficiency.share_in_steps /
                        static_cast<double>(profile.judged_time);
    verdict.details.push_back("over the whole time, the GPU does " + FormatRate(rate, "FLOP"));
    if (efficiency.utilisation)
      verdict.details.back() += fmt::format(", {:.0f}% of its peak", 100 * *efficiency.utilisation);
  }
  std::vector<std::string> kinds;
  bool may_hold_waits = false;
  for (const job::BusBandwidth& each : efficiency.collectives) {
    if (kinds.size() == kMostKinds || !profile.Matters(each.time, 0.01)) break;
    may_hold_waits |= each.may_hold_waits;
    kinds.push_back(fmt::format("{} of {} ranks {}", model::CollectiveName(each.kind), each.ranks,
                                FormatRate(each.BytesASecond(), "B")));
  }
  if (kinds.empty()) return;
  verdict.details.push_back(fmt::format("bus bandwidth{}: {}",
                                        may_hold_waits ? ", with any waits for other ranks" : "",
                                        fmt::join(kinds, ", ")));
}

struct Unread {
  std::map<std::string, uint64_t> by_category;
  bool is_on_device = false;  // some lie under a pid that is no process's
};

Unread FindUnread(const job::Job& job) {
  Unread unread;
  for (const store::Trace* trace : job.traces) {
    for (const model::BlockInfo& block : trace->blocks()) {
      const model::Track& track = trace->tracks()[block.track];
      if (!trace->info().imported || !model::HasUnknownCategory(track)) continue;
      unread.by_category[track.category] += block.events;
      unread.is_on_device |= !track.pid.empty() && block.to > block.from;
    }
  }
  return unread;
}

const char* WhyNotApplicable(const job::Job& job, const job::TimeByCause& causes) {
  if (std::ranges::all_of(job.traces, [](auto* trace) { return trace->info().is_dump; }))
    return "dumps have no times, and these show no collective that is stuck";
  if (causes.Sum() == 0) return "the trace has no steps, operators, spans or GPU work";
  if (std::ranges::all_of(job.profiles, &job::RankProfile::is_foreign)) {
    return "another profiler wrote this, and does not say which spans are operators. `tracectl "
           "summary` adds them up";
  }
  if (FindUnread(job).is_on_device &&
      std::ranges::none_of(job.profiles, [](const auto& each) { return each.gpu.has_value(); })) {
    return "the work of its accelerator has categories that tracerd does not read. `tracectl "
           "summary` adds up the host's ops";
  }
  return nullptr;
}

void ListUnread(const job::Job& job, std::vector<std::string>& notes) {
  constexpr size_t kMostCategories = 8;
  std::vector<std::string> parts;
  for (const auto& [category, events] : FindUnread(job).by_category) {
    if (parts.size() < kMostCategories)
      parts.push_back(fmt::format("{} of {}", Plural(events, "event"), category));
  }
  if (!parts.empty()) notes.push_back(fmt::format("ignored: {}", fmt::join(parts, ", ")));
}

void ListEfficiencyCaveats(const job::Job& job, std::vector<std::string>& notes) {
  const job::RankProfile& profile = *job.efficiency.profile;
  if (!profile.Matters(profile.causes.Sum(job::kGpuWork), 0.5) || profile.ops == 0) return;
  const auto has_shapes = [](const job::OpWork& op) { return !op.shapes.empty(); };
  if (std::ranges::none_of(job.efficiency.ops, has_shapes)) {
    notes.push_back(fmt::format(
        "{} would give each op's FLOP/s and bytes a second",
        profile.reader->trace().info().imported ? "record_shapes=True" : "--record shapes"));
  } else if (job.efficiency.peaks.bytes == 0) {
    notes.emplace_back("this GPU's peaks are unknown: give --peak-tflops and --peak-gbps");
  }
}

void AddDoubts(const std::string& loss, Findings& findings) {
  for (Finding& finding : findings) {
    if (finding.profile == nullptr || !finding.doubt.empty()) continue;
    const job::RankProfile& profile = *finding.profile;
    constexpr job::CauseSet kInflatable =
        job::AnyOf(job::Cause::kLaunch, job::Cause::kOp, job::Cause::kPython, job::Cause::kSync);
    // Recording ops slows no line that runs between them.
    const bool is_sampled_line =
        profile.has_samples && finding.causes == job::AnyOf(job::Cause::kPython);
    if ((finding.causes & kInflatable) != 0 && !finding.restates && !is_sampled_line) {
      finding.doubt = DescribeInflation(profile);
    }
    if (LacksLaunches(profile) &&
        (finding.causes & job::AnyOf(job::Cause::kLaunch, job::Cause::kQueued)) != 0) {
      finding.doubt = "without launches, only a gap's length tells whether work was queued";
    }
    if (finding.doubt.empty()) finding.doubt = loss;
    if (finding.doubt.empty() && profile.judged_steps < 3 && profile.requests.empty() &&
        (profile.has_steps || !is_sampled_line || finding.count < kFewestStepsForGrowth)) {
      finding.doubt = profile.has_steps ? fmt::format("it rests on {}, which may be warm-up",
                                                      Plural(profile.judged_steps, "step"))
                                        : "without steps, start-up cannot be left out";
    }
  }
}

}  // namespace

Verdict Judge(const job::Job& job) {
  Verdict verdict;
  for (const job::RankProfile& profile : job.profiles) verdict.causes += profile.causes;
  if (const char* why = WhyNotApplicable(job, verdict.causes)) {
    verdict.text = fmt::format("not applicable: {}", why);
    verdict.causes = {};
    return verdict;
  }
  for (int64_t& time : verdict.causes.times) time /= std::ssize(job.profiles);
  // A GPU that mostly idles is no bound, even if no one cause of that is larger than its work.
  const job::TimeByCause& causes = verdict.causes;
  const bool mostly_idles = causes.Sum(job::kGpuWork | job::kInCollectives) * 2 <
                            causes.Sum(~job::AnyOf(job::Cause::kUnrecorded));
  const Bound& bound = *std::ranges::max_element(kBounds, {}, [&](const Bound& each) {
    return mostly_idles && each.causes == job::kGpuWork ? 0 : causes.Sum(each.causes);
  });
  verdict.bound = bound.key;
  verdict.text = fmt::format("{}: {}", bound.text, ListCauses(verdict.causes, ~job::CauseSet{}, 3));
  verdict.summary = Summarise(job.profiles.front(), verdict);
  DescribeRun(job.profiles.front(), verdict);
  DescribeGpus(job, verdict);
  DescribeActivity(job, verdict);
  DescribeCollectives(job, verdict);
  DescribeEfficiency(job.efficiency, verdict);
  return verdict;
}

std::vector<std::string> ListCaveats(const job::Job& job, Findings& findings, bool is_judged) {
  std::vector<std::string> notes;
  uint64_t lost = 0;
  for (const store::Trace* trace : job.traces) lost += trace->CountLost();
  const std::string loss =
      lost != 0 ? Plural(lost, "event") + " lost, whose time counts as outside operators" : "";
  if (lost != 0) notes.push_back(loss + "; `tracectl info` says where and why");
  std::ranges::move(analysis::SourceNotes(job.traces), std::back_inserter(notes));
  ListUnread(job, notes);
  if (!is_judged) return notes;
  if (!job.digests.empty()) {
    notes.push_back(fmt::format(
        "{} were compared by their steps and collectives, and {} of them read in full; --rank "
        "picks others",
        Plural(job.digests.size(), "rank"), job.profiles.size()));
  }

  AddDoubts(loss, findings);

  const job::RankProfile& first = job.profiles.front();
  if (std::string inflation = DescribeInflation(first); !inflation.empty()) {
    notes.push_back(std::move(inflation));
  }
  if (!first.has_steps) {
    notes.emplace_back(
        "there are no steps, so all that was recorded is judged as one: call tracerd.step(), or "
        "use --step-on");
  }
  if (std::ranges::all_of(findings,
                          [](const Finding& each) { return each.urgency == Urgency::kMinor; }))
    notes.push_back(ListChecks(first));
  ListLeftOutSteps(first, notes);
  ListGpuCaveats(job, notes);
  ListEfficiencyCaveats(job, notes);
  if (first.idle_time != 0) {
    notes.push_back(fmt::format("left out as idle: {} in which the server waited for requests",
                                FormatDuration(first.idle_time)));
  }
  const auto detailed = std::count_if(first.steps.begin(), first.steps.end(),
                                      [](const job::Step& step) { return step.is_detailed; });
  if (detailed != std::ssize(first.steps)) {
    notes.push_back(fmt::format("the flight recorder has the operators of {}, which stand for all",
                                Plural(detailed, "step")));
  }
  if (first.has_more_collectives) {
    notes.push_back(fmt::format("waiting is told from transfer only in the first {}; use --steps",
                                Plural(first.collectives.size(), "collective")));
  }
  for (std::string& note : SuggestSources(job)) notes.push_back(std::move(note));
  return notes;
}

}  // namespace tracerd::explain
