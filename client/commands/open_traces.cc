#include "client/commands/open_traces.h"

#include <fmt/format.h>
#include <sched.h>

#include <set>

#include "base/parallel.h"
#include "client/output/terminal.h"
#include "trace/analysis/steps.h"
#include "trace/correlate/resolve.h"
#include "trace/edit/cycles.h"
#include "trace/import/open_trace.h"
#include "trace/job/ranks/clock_alignment.h"

namespace tracerd::commands {
namespace {

// Only traces that each say on which one host they were recorded.
void AlignHosts(std::span<store::Trace> traces) {
  std::vector<std::string> hosts;
  for (const store::Trace& trace : traces) {
    if (trace.info().imported || trace.info().host.empty()) return;
    hosts.push_back(trace.info().host);
  }
  if (const std::string warning = job::AlignByCollectives(traces, hosts, OnEachCore);
      !warning.empty())
    output::Warn(warning);
}

absl::Status StepOn(const std::string& name, std::span<store::Trace> traces) {
  bool has_steps = false;
  for (store::Trace& trace : traces) {
    trace.StepOn(name);
    for (uint32_t process = 0; process < trace.processes().size() && !has_steps; ++process)
      has_steps = !analysis::FindSteps(trace, process).ranges.empty();
  }
  if (has_steps) return absl::OkStatus();
  return absl::NotFoundError(fmt::format(
      "no op or span named \"{}\" ends in the trace. `tracectl summary` lists the names that "
      "--step-on can take.",
      name));
}

struct Opened {
  model::DebugInfo debug_info;
  std::vector<store::Trace> traces;
};

absl::StatusOr<Opened> Open(const flags::TraceFlags& flags) {
  Opened opened;
  if (!flags.debug_info.empty()) {
    ASSIGN_OR_RETURN(opened.debug_info, importer::ReadDebugInfo(flags.debug_info));
  }
  ASSIGN_OR_RETURN(
      opened.traces,
      importer::OpenTraces(flags.paths, output::ProgressLine("reading").callback(), OnEachCore));
  if (!flags.step_on.empty()) RETURN_IF_ERROR(StepOn(flags.step_on, opened.traces));
  return opened;
}

absl::StatusOr<std::vector<store::Trace>> PutTogether(std::vector<store::Trace> traces,
                                                      const flags::TraceFlags& flags,
                                                      const model::DebugInfo& debug_info) {
  if (!flags.no_align) AlignHosts(traces);
  for (const store::Trace& trace : traces) {
    for (const std::string& warning : trace.info().warnings)
      output::Warn(trace.name() + ": " + warning);
  }
  ASSIGN_OR_RETURN(traces, edit::JoinCycles(std::move(traces)));
  for (store::Trace& trace : traces) correlate::Resolve(trace, debug_info);
  return traces;
}

}  // namespace

absl::StatusOr<std::vector<store::Trace>> OpenAndWarn(const flags::TraceFlags& flags) {
  ASSIGN_OR_RETURN(Opened opened, Open(flags));
  return PutTogether(std::move(opened.traces), flags, opened.debug_info);
}

absl::StatusOr<std::vector<store::Trace>> OpenAndSelect(const flags::TraceFlags& flags) {
  ASSIGN_OR_RETURN(const edit::Selection selection, flags::ToSelection(flags));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndWarn(flags));
  return edit::Select(std::move(traces), selection, output::ProgressLine("filtering").callback());
}

absl::StatusOr<std::vector<edit::JobTraces>> OpenEachJob(const flags::TraceFlags& flags) {
  ASSIGN_OR_RETURN(const edit::Selection selection, flags::ToSelection(flags));
  ASSIGN_OR_RETURN(Opened opened, Open(flags));
  std::vector<edit::JobTraces> jobs;
  absl::Status why_empty;
  for (edit::JobTraces& job : edit::SplitByJob(std::move(opened.traces))) {
    ASSIGN_OR_RETURN(job.traces, PutTogether(std::move(job.traces), flags, opened.debug_info));
    auto chosen = edit::Select(std::move(job.traces), selection,
                               output::ProgressLine("filtering").callback());
    if (!absl::IsNotFound(chosen.status())) RETURN_IF_ERROR(chosen.status());
    chosen.ok() ? jobs.push_back({job.id, *std::move(chosen)}) : why_empty.Update(chosen.status());
  }
  if (jobs.empty()) RETURN_IF_ERROR(why_empty);
  return jobs;
}

absl::Status RefuseToReplaceInputs(const flags::TraceFlags& flags,
                                   const std::vector<std::filesystem::path>& outputs) {
  namespace fs = std::filesystem;
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, importer::ListTraceFiles(flags.paths));
  std::error_code ignored;
  std::set<fs::path> inputs;
  for (const fs::path& file : files) inputs.insert(fs::canonical(file, ignored));
  for (const fs::path& output : outputs) {
    if (fs::is_regular_file(output, ignored) && inputs.contains(fs::canonical(output, ignored))) {
      return UsageError(output.string() + " is also an input. Choose another place to write to.");
    }
  }
  return absl::OkStatus();
}

void OnEachCore(size_t count, const std::function<void(size_t)>& task) {
  RunInParallel(count, UsefulThreads(count), task);
}

}  // namespace tracerd::commands
