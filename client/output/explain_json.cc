#include "base/json_writer.h"
#include "base/statistics.h"
#include "client/output/efficiency_output.h"
#include "client/output/explain_output.h"
#include "client/output/requests_output.h"
#include "trace/explain/run_parts.h"
#include "trace/job/reader.h"
#include "trace/model/code_roles.h"

namespace tracerd::output {
namespace {

void AddPlace(JsonWriter& json, const job::Place& place) {
  json.Key("file").TextOrNull(place.file);
  json.Key("line").Add(place.empty() ? std::nullopt : std::optional(place.line));
  json.Key("function").TextOrNull(place.function);
}

void AddCauses(JsonWriter& json, const job::TimeByCause& causes) {
  json.Key("causes_us").Object([&] {
    for (size_t i = 0; i < job::kCauses; ++i)
      json.Key(job::kCauseNames[i].key).Time(causes.times[i]);
  });
}

void AddFinding(JsonWriter& json, const explain::Finding& finding) {
  json.Key("kind").Add(finding.kind).Key("text").Add(finding.text);
  json.Key("cost_us").Time(finding.cost).Key("rank").Add(finding.rank);
  const std::vector<int32_t> ranks = finding.RanksAtFault();
  json.Key("ranks");
  ranks.empty() ? json.Null() : json.Values(ranks);
  json.Key("names_ranks").Add(finding.names_ranks || finding.IsFatal());
  AddPlace(json, finding.place);
  json.Key("pid").Add(finding.pid).Key("count").Add(finding.count);
  json.Key("each_us").Time(finding.each).Key("bytes_per_step").Add(finding.bytes_per_step);
  json.Key("share").Add(Ratio(finding.cost, finding.Whole()));
  json.Key("source")
      .TextOrNull(finding.source)
      .Key("package")
      .TextOrNull(std::string(model::PackageOf(finding.place.file)));
  json.Key("fatal").Add(finding.IsFatal());
  json.Key("evidence").Values(finding.evidence);
  json.Key("advice").TextOrNull(finding.advice).Key("doubt").TextOrNull(finding.doubt);
}

void AddGpu(JsonWriter& json, const job::GpuUse& gpu) {
  json.Key("span_us").Time(gpu.span).Key("idle_us").Time(gpu.span - gpu.busy);
  json.Key("compute_us").Time(gpu.compute).Key("non_compute_us").Time(gpu.busy - gpu.compute);
  json.Key("communication_us").Time(gpu.communication).Key("overlap_us").Time(gpu.overlap);
  json.Key("kernels").Add(gpu.kernels).Key("median_kernel_us").Time(gpu.median_kernel);
  json.Key("work_sum_us").Time(gpu.work_sum).Key("kernel_sum_us").Time(gpu.kernel_sum);
  json.Key("communication_sum_us").Time(gpu.communication_sum);
  json.Key("uses_graphs").Add(gpu.uses_graphs);
  json.Key("streams").Objects(gpu.streams, [&](const auto& stream) {
    json.Key("device").Add(stream.first.first).Key("stream").Add(stream.first.second);
    json.Key("host_wait_us").Time(stream.second.host_wait);
    json.Key("kernel_wait_us").Time(stream.second.kernel_wait);
    json.Key("other_us").Time(stream.second.other);
  });
}

void AddRank(JsonWriter& json, const job::RankProfile& profile) {
  json.Key("pid").Add(profile.pid).Key("rank").Add(profile.rank);
  json.Key("steps").Add(profile.has_steps ? profile.steps.size() : 0);
  json.Key("warm_up_steps").Add(profile.steps.size() - profile.judged_steps);
  json.Key("partial_steps").Add(std::ranges::count_if(profile.steps, &job::Step::is_partial));
  json.Key("judged_us").Time(profile.judged_time);
  AddCauses(json, profile.causes);
  const explain::Run run = explain::DivideRun(profile);
  json.Key("run_us").Object([&] {
    for (size_t i = 0; i < explain::kRunPartNames.size(); ++i)
      json.Key(explain::kRunPartNames[i].key).Time(run.parts.times[i]);
  });
  std::vector<job::StepKind> kinds = profile.kinds;
  std::erase_if(kinds, [](const job::StepKind& kind) { return kind.steps == 0; });
  json.Key("kinds").Objects(kinds, [&](const job::StepKind& kind) {
    json.Key("name").Add(kind.name).Key("steps").Add(kind.steps);
    json.Key("median_us").Time(kind.median).Key("p95_us").Time(kind.p95);
    json.Key("max_us").Time(kind.longest);
    json.Key("phases_us").Object([&] {
      for (size_t i = 0; i < job::kPhaseNames.size(); ++i) {
        json.Key(job::kPhaseNames[i]).Time(kind.phases.times[i]);
      }
    });
  });
  json.Key("requests").Objects(profile.requests, [&](const job::RequestKind& kind) {
    json.Key("name").Add(kind.name).Key("count").Add(kind.count);
    json.Key("median_us").Time(kind.median.length()).Key("p95_us").Time(kind.p95);
  });
  json.Key("gpu_activity").Object([&] {
    json.Key("sm_percent").Add(profile.activity.sms.value());
    json.Key("tensor_percent").Add(profile.activity.tensor_cores.value());
    json.Key("memory_percent").Add(profile.activity.memory.value());
  });
  json.Key("gpu");
  profile.gpu ? json.Object([&] { AddGpu(json, *profile.gpu); }) : json.Null();
}

void AddPath(JsonWriter& json, const explain::CriticalPath& path) {
  json.Key("pid").Add(path.profile->pid).Key("rank").Add(path.profile->rank);
  json.Key("step").Add(path.profile->has_steps ? std::optional(path.step->number) : std::nullopt);
  json.Key("length_us").Time(path.extent.length());
  AddCauses(json, path.causes);
  json.Key("rows").Objects(path.accounts, [&](const job::Account& row) {
    json.Key("name").Add(row.name).Key("cause").Add(job::NameOf(row.cause).key);
    json.Key("phase").Add(job::kPhaseNames[static_cast<size_t>(row.phase)]);
    json.Key("time_us").Time(row.time).Key("share").Add(Ratio(row.time, path.extent.length()));
    AddPlace(json, row.place);
  });
}

}  // namespace

void AddExplanationKeys(JsonWriter& json, const explain::Explanation& explanation) {
  const job::Job& job = *explanation.job;
  json.Key("verdict").Object([&] {
    json.Key("bound").TextOrNull(explanation.verdict.bound);
    json.Key("text").Add(explanation.verdict.text);
    json.Key("summary").TextOrNull(explanation.verdict.summary);
    json.Key("details").Values(explanation.verdict.details);
    AddCauses(json, explanation.verdict.causes);
  });
  json.Key("findings").Objects(explanation.findings, [&](const explain::Finding& finding) {
    AddFinding(json, finding);
  });
  json.Key("notes").Values(explanation.notes);
  json.Key("processes").Objects(job.profiles, [&](const job::RankProfile& each) {
    AddRank(json, each);
  });
  json.Key("collectives").Object([&] {
    json.Key("total_us").Time(job.collectives.time).Key("wait_us").Time(job.collectives.wait);
    json.Key("first_wait_us").Time(job.collectives.first_wait);
  });
  json.Key("digests").Objects(job.digests, [&](const job::RankProfile& each) {
    int64_t waited = 0;
    for (const job::Collective& collective : each.collectives) waited += collective.wait;
    json.Key("pid").Add(each.pid).Key("rank").Add(each.rank);
    json.Key("host").TextOrNull(each.reader->HostOf(each.process));
    json.Key("steps").Add(each.steps.size()).Key("judged_us").Time(each.judged_time);
    json.Key("wait_us").Time(waited);
  });
  constexpr size_t kSlowest = 20;
  json.Key("server");
  job.server ? AddServer(json, *job.server, SlowestRequests(*job.server, kSlowest))
             : void(json.Null());
  json.Key("efficiency");
  job.efficiency.profile != nullptr ? json.Object([&] { AddEfficiency(json, job.efficiency); })
                                    : json.Null();
  json.Key("critical_path");
  explanation.path ? json.Object([&] { AddPath(json, *explanation.path); }) : json.Null();
}

}  // namespace tracerd::output
