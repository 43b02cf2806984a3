#include "client/tracectl/download.h"

#include <fmt/format.h>

#include "client/tracectl/terminal.h"
#include "trace/base/host_name.h"
#include "trace/base/scratch_file.h"
#include "trace/correlate/resolve.h"
#include "trace/formats/export.h"

namespace tracerd {

namespace fs = std::filesystem;

absl::StatusOr<OutputFile> CreateOutput(const std::string& path) {
  std::error_code error;
  if (!path.ends_with('/') && !fs::is_directory(path, error)) return OutputFile::Create(path);
  fs::create_directories(path, error);
  if (error) return SystemError(error.value(), "cannot make " + path, "Choose another directory.");
  return OutputFile::Create(fs::path(path) / fmt::format("{}-{}.trd", HostName(), getpid()));
}

absl::Status Download(const DaemonClient& daemon, const std::string& id, OutputFile& output) {
  const auto download = [&](const ByteSink& sink) {
    ProgressLine line("downloading");
    const Progress progress = line.callback();
    uint64_t done = 0;
    return daemon.Download(id, [&](const v1::TracePiece& piece) {
      if (progress) progress(done += piece.data().size(), piece.total_bytes());
      return sink(piece.data());
    });
  };
  const std::string format = ExportFormatOf(output.path());
  if (format.empty() || output.path().extension() == ".trd") {
    RETURN_IF_ERROR(download([&](std::string_view bytes) { return output.Write(bytes); }));
    return output.Commit();
  }
  ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
  RETURN_IF_ERROR(
      download([&](std::string_view bytes) { return AppendToScratch(scratch.get(), bytes); }));
  ASSIGN_OR_RETURN(Trace trace, Trace::Open(std::move(scratch), "capture " + id));
  Resolve(trace, {});
  ProgressLine line("exporting");
  return ExportTraces({&trace, 1}, format, output, {{}, line.callback()});
}

}  // namespace tracerd
