#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/terminal.h"
#include "trace/export/export.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string output;
  std::string format;
  std::string weight;
};

absl::Status ExportToDirectory(const Flags& flags, const std::string& format,
                               exporter::Weight weight) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (const fs::path input : flags.traces.paths) {
    if (fs::equivalent(input, flags.output, error)) {
      return UsageError(flags.output + " is also an input. Choose another directory.");
    }
  }
  fs::create_directories(flags.output, error);
  if (error) {
    return SystemError(error.value(), "cannot make " + flags.output, "Choose another directory.");
  }
  std::vector<fs::path> earlier;
  for (const fs::path& file : fs::directory_iterator(flags.output, error)) {
    if (exporter::IsNamedForRank(file, format)) earlier.push_back(file);
  }
  RETURN_IF_ERROR(RefuseToReplaceInputs(flags.traces, earlier));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  std::set<std::string> warnings;
  ASSIGN_OR_RETURN(const auto paths,
                   exporter::ExportByRank(
                       std::move(traces), format, flags.output,
                       {{}, output::ProgressLine("exporting").callback(), weight, {}, &warnings}));
  std::ranges::for_each(warnings, output::Warn);
  output::Inform(fmt::format("wrote {} in {}", Plural(paths.size(), "file"), flags.output));
  const auto is_stale = [&](const fs::path& file) {
    return std::find(paths.begin(), paths.end(), file) == paths.end();
  };
  if (std::any_of(earlier.begin(), earlier.end(), is_stale)) {
    output::Warn(flags.output + " also holds ranks from before, which tools will read with these");
  }
  return absl::OkStatus();
}

absl::Status Export(const Flags& flags) {
  std::error_code ignored;
  const bool is_directory =
      flags.output.ends_with('/') || std::filesystem::is_directory(flags.output, ignored);
  std::string format = flags.format;
  if (format.empty()) format = is_directory ? "kineto" : exporter::ExportFormatOf(flags.output);
  if (format.empty()) {
    return UsageError(fmt::format(
        "cannot tell a format from the name {}. End it in {}, or in / for a directory, or use "
        "--format.",
        flags.output, exporter::ExportEndings()));
  }
  exporter::Weight weight = exporter::Weight::kCpu;
  if (!flags.weight.empty()) {
    if (format != "folded" && format != "pprof")
      return UsageError("--weight is for folded and pprof.");
    weight = static_cast<exporter::Weight>(
        std::find(exporter::kWeightNames.begin(), exporter::kWeightNames.end(), flags.weight) -
        exporter::kWeightNames.begin());
  }
  if (is_directory) return ExportToDirectory(flags, format, weight);
  RETURN_IF_ERROR(RefuseToReplaceInputs(flags.traces, {flags.output}));
  ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(flags.output));
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  std::set<std::string> warnings;
  RETURN_IF_ERROR(exporter::ExportTraces(
      traces, format, output,
      {{}, output::ProgressLine("exporting").callback(), weight, {}, &warnings}));
  std::ranges::for_each(warnings, output::Warn);
  output::Inform("wrote " + flags.output);
  return absl::OkStatus();
}

}  // namespace

void AddExportCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "export",
      .purpose = "Convert traces, or cut them down",
      .examples =
          "  tracectl export t.trd -o t.pftrace --step 3-5 --redact\n"
          "  tracectl export t.trd -o ranks/        # for Holistic Trace Analysis\n"
          "  tracectl export t.trd -o gpu.folded --weight gpu\n"
          "  tracectl export t.trd -o graph.json --format chakra\n"
          "  tracectl export profiler_logs/ -o all.trd"};
  auto [command, flags] = line.Add(kHelp, Export);
  flags::AddTraces(command, flags.traces);
  const std::string outputs =
      exporter::ExportEndings() + ", with .gz or .zst if you like; or DIR/ for a file a rank";
  command.AddOutput(flags.output, outputs.c_str()).Required();
  command.AddListedChoice("--format", flags.format, exporter::ExportFormatNames(),
                          "Whatever the file's ending");
  command.AddChoice("--weight", flags.weight, exporter::kWeightNames,
                    "For folded and pprof: cpu (the default), gpu, allocated, calls or samples");
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
