#include <fmt/format.h>
#include <sched.h>

#include <set>

#include "client/tracectl/commands.h"
#include "client/tracectl/json_output.h"
#include "client/tracectl/open_traces.h"
#include "client/tracectl/parallel.h"
#include "client/tracectl/query_output.h"
#include "client/tracectl/terminal.h"
#include "client/tracectl/text_output.h"
#include "client/tracectl/tree_output.h"
#include "client/tracectl/viewer_server.h"
#include "trace/base/scratch_file.h"
#include "trace/base/text.h"
#include "trace/correlate/resolve.h"
#include "trace/explain/clock_alignment.h"
#include "trace/formats/export.h"
#include "trace/formats/open_trace.h"
#include "trace/formats/perfetto_export.h"

namespace tracerd {
namespace {

// Only traces that each say on which one host they were recorded.
void AlignHosts(std::span<Trace> traces) {
  std::vector<std::string> hosts;
  for (const Trace& trace : traces) {
    if (trace.info().imported || trace.info().host.empty()) return;
    hosts.push_back(trace.info().host);
  }
  if (const std::string warning = AlignByCollectives(traces, hosts); !warning.empty())
    Warn(warning);
}

void OnEachCore(size_t count, const std::function<void(size_t)>& task) {
  constexpr int kMostImports = 8;  // each takes over 100 MiB
  cpu_set_t cores{};
  const bool is_known = sched_getaffinity(0, sizeof(cores), &cores) == 0;
  RunInParallel(count, is_known ? std::min(CPU_COUNT(&cores), kMostImports) : kMostImports, task);
}

absl::StatusOr<std::vector<Trace>> OpenAndWarn(const Options& options) {
  DebugInfo debug_info;
  if (!options.debug_info.empty()) {
    ASSIGN_OR_RETURN(debug_info, ReadDebugInfo(options.debug_info));
  }
  ASSIGN_OR_RETURN(std::vector<Trace> traces,
                   OpenTraces(options.traces, ProgressLine("reading").callback(), OnEachCore));
  if (!options.no_align) AlignHosts(traces);
  for (Trace& trace : traces) {
    Resolve(trace, debug_info);
    for (const std::string& warning : trace.info().warnings) Warn(trace.name() + ": " + warning);
  }
  return traces;
}

absl::Status ExportToDirectory(const Options& options, const std::string& format, Weight weight) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (const fs::path input : options.traces) {
    if (fs::equivalent(input, options.output, error)) {
      return UsageError(options.output + " is also an input. Choose another directory.");
    }
  }
  fs::create_directories(options.output, error);
  if (error) {
    return SystemError(error.value(), "cannot make " + options.output, "Choose another directory.");
  }
  std::vector<fs::path> earlier;
  for (const fs::path& file : fs::directory_iterator(options.output, error)) {
    if (IsNamedForRank(file, format)) earlier.push_back(file);
  }
  RETURN_IF_ERROR(RefuseToReplaceInputs(options, earlier));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  ASSIGN_OR_RETURN(const auto paths,
                   ExportByRank(std::move(traces), format, options.output,
                                {{}, ProgressLine("exporting").callback(), weight}));
  Inform(fmt::format("wrote {} in {}", Plural(paths.size(), "file"), options.output));
  const auto is_stale = [&](const fs::path& file) {
    return std::find(paths.begin(), paths.end(), file) == paths.end();
  };
  if (std::any_of(earlier.begin(), earlier.end(), is_stale)) {
    Warn(options.output + " also holds ranks from before, which tools will read with these");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Trace>> OpenAndSelect(const Options& options) {
  ASSIGN_OR_RETURN(const Selection selection, ToSelection(options));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndWarn(options));
  return Select(std::move(traces), selection, ProgressLine("filtering").callback());
}

absl::Status RefuseToReplaceInputs(const Options& options,
                                   const std::vector<std::filesystem::path>& outputs) {
  namespace fs = std::filesystem;
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListTraceFiles(options.traces));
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

absl::Status Info(const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<Trace> traces, OpenAndWarn(options));
  options.json ? PrintJson(traces) : PrintInfo(traces);
  return absl::OkStatus();
}

absl::Status ShowSummary(const Options& options) {
  const auto group_by =
      static_cast<GroupBy>(std::find(kGroupByNames.begin(), kGroupByNames.end(), options.group_by) -
                           kGroupByNames.begin());
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  ASSIGN_OR_RETURN(Summary summary,
                   Summarize(traces, group_by, ProgressLine("adding up").callback(), OnEachCore));
  SortRows(summary, options.sort);
  if (summary.lost != 0) {
    Warn(fmt::format("{} lost, so the totals are too low. `tracectl info` says where and why",
                     Plural(summary.lost, "event")));
  }
  if (options.json) {
    PrintJson(summary);
    return absl::OkStatus();
  }
  PrintSummary(stdout, summary, group_by, options.top);
  for (const std::string& note : SourceNotes(traces)) PrintLine(stdout, note, Style::kDim);
  return absl::OkStatus();
}

absl::Status ShowTree(const Options& options) {
  ASSIGN_OR_RETURN(const TreeFilter filter, ToTreeFilter(options));
  ASSIGN_OR_RETURN(const std::optional<int64_t> lines, ParseNumber("--lines", options.tree.lines));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  constexpr int64_t kLinesOnTerminal = 200;
  const bool is_for_eyes = !options.json && isatty(STDOUT_FILENO) != 0;
  PrintTree(traces, filter, lines.value_or(is_for_eyes ? kLinesOnTerminal : 0), options.json);
  for (const Trace& trace : traces) RETURN_IF_ERROR(trace.status());
  return absl::OkStatus();
}

absl::Status Query(const Options& options) {
  if (const absl::Status checked = CheckQuery(options.sql); !checked.ok()) {
    return absl::IsInvalidArgument(checked) ? UsageError(MessageOf(checked)) : checked;
  }
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  const auto printer = QueryPrinter::Create(options.json ? "json" : options.format);
  // Rows are printed as they come, and a line of progress would run into them on a terminal.
  const bool is_held = !options.json && (options.format.empty() || options.format == "table");
  const bool shows_progress = is_held || isatty(STDOUT_FILENO) == 0;
  RETURN_IF_ERROR(RunQuery(traces, options.sql, *printer,
                           shows_progress ? ProgressLine("loading").callback() : Progress()));
  printer->Finish();
  return absl::OkStatus();
}

absl::Status Export(const Options& options) {
  std::error_code ignored;
  const bool is_directory =
      options.output.ends_with('/') || std::filesystem::is_directory(options.output, ignored);
  std::string format = options.format;
  if (format.empty()) format = is_directory ? "kineto" : ExportFormatOf(options.output);
  if (format.empty()) {
    return UsageError(fmt::format(
        "cannot tell a format from the name {}. End it in {}, or in / for a directory, or use "
        "--format.",
        options.output, ExportEndings()));
  }
  Weight weight = Weight::kCpu;
  if (!options.weight.empty()) {
    if (format != "folded" && format != "pprof")
      return UsageError("--weight is for folded and pprof.");
    weight = static_cast<Weight>(
        std::find(kWeightNames.begin(), kWeightNames.end(), options.weight) - kWeightNames.begin());
  }
  if (is_directory) return ExportToDirectory(options, format, weight);
  RETURN_IF_ERROR(RefuseToReplaceInputs(options, {options.output}));
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(options.output));
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  RETURN_IF_ERROR(
      ExportTraces(traces, format, output, {{}, ProgressLine("exporting").callback(), weight}));
  Inform("wrote " + options.output);
  return absl::OkStatus();
}

absl::Status OpenInViewer(const Options& options) {
  const ViewerFlags& flags = options.viewer;
  ASSIGN_OR_RETURN(const std::optional<int64_t> port, ParseNumber("--port", flags.port));
  if (port.value_or(0) > UINT16_MAX) return UsageError("--port must be at most 65535.");
  if (!flags.ui.starts_with("https://") && !flags.ui.starts_with("http://")) {
    return UsageError("--ui must be an address such as https://ui.perfetto.dev.");
  }
  ASSIGN_OR_RETURN(ViewerServer server,
                   ViewerServer::Listen(flags.ui, port.value_or(ViewerServer::kUsualPort)));
  ASSIGN_OR_RETURN(const UniqueFd scratch, CreateScratchFile());
  ASSIGN_OR_RETURN(std::vector<Trace> traces, OpenAndSelect(options));
  RETURN_IF_ERROR(perfetto::Export(
      traces, [&](std::string_view bytes) { return AppendToScratch(scratch.get(), bytes); },
      {{}, ProgressLine("converting").callback()}));
  constexpr uint64_t kComfortableBytes = uint64_t{500} << 20;
  if (const uint64_t size = FileSize(scratch.get()); size > kComfortableBytes) {
    Warn(fmt::format("a browser may not hold {}. Cut the trace down with --step, --from or --rank",
                     FormatBytes(size)));
  }
  const std::string name =
      std::filesystem::path(traces.front().name()).stem().string() + ".pftrace";
  traces.clear();
  return server.Serve(scratch.get(), name, !flags.no_browser);
}

}  // namespace tracerd
