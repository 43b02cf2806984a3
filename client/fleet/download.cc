#include "client/fleet/download.h"

#include <fmt/format.h>

#include "base/host_name.h"
#include "base/scratch_file.h"
#include "client/fleet/clock_offsets.h"
#include "client/output/terminal.h"
#include "proto/clock.h"
#include "trace/correlate/resolve.h"
#include "trace/edit/selection.h"
#include "trace/export/export.h"
#include "trace/job/ranks/clock_alignment.h"

namespace tracerd::fleet {

namespace fs = std::filesystem;

namespace {

absl::StatusOr<store::Trace> DownloadToScratch(const DaemonClient& daemon, const std::string& id,
                                               const Progress& progress) {
  ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
  uint64_t done = 0;
  RETURN_IF_ERROR(daemon.Download(id, [&](const v1::TracePiece& piece) {
    if (progress) progress(done += piece.data().size(), piece.total_bytes());
    return AppendToScratch(scratch.get(), piece.data());
  }));
  return store::Trace::Open(std::move(scratch), "capture " + id);
}

absl::Status ExportOne(store::Trace trace, OutputFile& output) {
  const std::string format = exporter::ExportFormatOf(output.path());
  correlate::Resolve(trace, {});
  std::set<std::string> warnings;
  RETURN_IF_ERROR(exporter::ExportTraces({&trace, 1}, format.empty() ? "trd" : format, output,
                                         {.pid = {},
                                          .progress = output::ProgressLine("exporting").callback(),
                                          .warnings = &warnings}));
  std::ranges::for_each(warnings, output::Warn);
  return absl::OkStatus();
}

// By what was measured, and then by the collectives, which may know better.
void Align(std::span<store::Trace> traces, std::span<const ClockOffset> offsets,
           std::span<const std::string> names) {
  const int64_t now = abi::ReadClockNs(CLOCK_REALTIME);
  int64_t age = 0;
  for (size_t i = 0; i < traces.size(); ++i)
    age = std::max(age, now + offsets[i].ahead - traces[i].info().start);
  const std::vector<model::ClockFit> fits = FitToMedianClock(offsets, age);
  for (size_t i = 0; i < traces.size(); ++i) traces[i].MoveInTime(fits[i]);
  if (const std::string warning = job::AlignByCollectives(traces, names); !warning.empty()) {
    output::Warn(warning);
    traces.front().AddWarning(warning);
  }
}

}  // namespace

absl::StatusOr<OutputFile> CreateOutput(const std::string& path) {
  std::error_code error;
  if (!path.ends_with('/') && !fs::is_directory(path, error)) return OutputFile::Create(path);
  fs::create_directories(path, error);
  if (error) return WriteError(error.value(), "cannot make " + path, "Choose another directory.");
  return OutputFile::Create(fs::path(path) / fmt::format("{}-{}.trd", HostName(), getpid()));
}

absl::Status Download(const DaemonClient& daemon, const std::string& id, OutputFile& output,
                      std::span<const std::string> warnings) {
  const bool is_converted =
      !exporter::ExportFormatOf(output.path()).empty() && output.path().extension() != ".trd";
  if (is_converted || !warnings.empty()) {
    ASSIGN_OR_RETURN(store::Trace trace,
                     DownloadToScratch(daemon, id, output::ProgressLine("downloading").callback()));
    for (const std::string& warning : warnings) trace.AddWarning(ToValidUtf8(warning));
    // A lone trace is exported as a copy of its file, which lacks them.
    if (!is_converted) {
      ASSIGN_OR_RETURN(trace, edit::Merge({&trace, 1}, {}, {}));
    }
    return ExportOne(std::move(trace), output);
  }
  output::ProgressLine line("downloading");
  const Progress progress = line.callback();
  uint64_t done = 0;
  RETURN_IF_ERROR(daemon.Download(id, [&](const v1::TracePiece& piece) {
    if (progress) progress(done += piece.data().size(), piece.total_bytes());
    return output.Write(piece.data());
  }));
  return output.Commit();
}

absl::Status DownloadAll(Fleet& fleet, std::span<const Answer<v1::Capture>> parts, bool aligns,
                         OutputFile& output) {
  if (fleet.is_local())
    return Download(parts.front().host->daemon, parts.front().value.id(), output);
  std::vector<const v1::Capture*> captures(fleet.hosts().size());
  for (const auto& [host, capture] : parts) captures[fleet.IndexOf(*host)] = &capture;
  // Before the downloads fill the network.
  std::vector<ClockOffset> offset_of_host(fleet.hosts().size());
  ASSIGN_OR_RETURN(const auto measured,
                   fleet.AskAll([](const Host& host) { return MeasureClock(host.daemon); }));
  for (const auto& [host, offset] : measured) {
    const size_t index = fleet.IndexOf(*host);
    offset_of_host[index] = {offset.ahead - captures[index]->clock_step_ns(), offset.error};
  }
  ASSIGN_OR_RETURN(auto downloaded, fleet.AskAll([&](const Host& host) {
    return DownloadToScratch(host.daemon, captures[fleet.IndexOf(host)]->id(), {});
  }));

  std::vector<store::Trace> traces;
  std::vector<ClockOffset> offsets;
  std::vector<std::string> names;
  for (auto& [host, trace] : downloaded) {
    traces.push_back(std::move(trace));
    offsets.push_back(offset_of_host[fleet.IndexOf(*host)]);
    names.push_back(host->name);
  }
  if (aligns && traces.size() > 1) Align(traces, offsets, names);
  for (const output::MissingHost& host : fleet.missing())
    traces.front().AddWarning(
        fmt::format("{}{}: {}", model::kMissingHostPrefix, host.name, ToValidUtf8(host.error)));
  ASSIGN_OR_RETURN(store::Trace merged,
                   edit::Merge(traces, {}, output::ProgressLine("merging").callback()));
  traces.clear();
  return ExportOne(std::move(merged), output);
}

}  // namespace tracerd::fleet
