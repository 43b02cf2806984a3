#include "daemon/flight/snapshot.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <fmt/format.h>

#include "base/output_file.h"
#include "base/text.h"
#include "trace/model/coverage.h"
#include "trace/model/notes.h"

namespace tracerd::flight {
namespace {

// The job names itself, and must not be able to choose a path.
std::string FileNameOf(const v1::Capture& capture, const std::string& host) {
  std::string name =
      fmt::format("{}{}{}-{}-{}", capture.job().substr(0, 64), capture.job().empty() ? "" : "-",
                  capture.trigger(), host, capture.id());
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
  if (name.front() == '-') name.front() = '_';
  return name + ".trd";
}

absl::Status Copy(int fd, const std::filesystem::path& path) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  ASSIGN_OR_RETURN(OutputFile copy, OutputFile::Create(path));
  for (uint64_t offset = 0; offset < FileSize(fd); offset += kPieceBytes)
    RETURN_IF_ERROR(copy.Write(ReadAt(fd, offset, kPieceBytes)));
  return copy.Commit();
}

v1::Capture Save(Snapshot snapshot, const capture::CaptureStore::NewFile& file,
                 const std::string& copy_dir) {
  snapshot.info.id = file.id;
  absl::Status status = WriteSnapshot(snapshot, file.file.get());
  v1::Capture capture =
      capture::DescribeFile(file.id, UniqueFd(fcntl(file.file.get(), F_DUPFD_CLOEXEC, 0)));
  file.Label(capture);
  capture.set_clock_step_ns(snapshot.clock_step);
  capture.set_end_reason(snapshot.info.end_reason);
  for (const model::Process& process : snapshot.processes) {
    for (const auto& [source, note] : process.notes)
      model::AddNote((*capture.mutable_source_notes())[source], note);
  }
  if (status.ok() && !copy_dir.empty()) {
    const std::string path =
        std::filesystem::path(copy_dir) / FileNameOf(capture, snapshot.info.host);
    status = PrepareSnapshotDir(copy_dir);  // the job may have removed it
    if (status.ok()) status = Copy(file.file.get(), path);
    if (status.ok()) capture.set_copy_path(ToValidUtf8(path));
  }
  if (!status.ok()) capture.add_warnings(ToValidUtf8(MessageOf(status)));
  return capture;
}

}  // namespace

absl::Status WriteSnapshot(const Snapshot& snapshot, int fd) {
  model::TraceBuilder trace;
  store::TraceWriter writer(fd);
  trace.EditInfo() = snapshot.info;
  for (size_t i = 0; i < snapshot.processes.size(); ++i) {
    ASSIGN_OR_RETURN(
        const int64_t earliest,
        snapshot.histories[i].WriteTo(snapshot.processes[i], snapshot.epoch_offset, trace, writer));
    trace.EditInfo().start = std::min(trace.info().start, earliest);
  }
  for (uint32_t i = 0; i < trace.processes().size(); ++i)
    model::ClipCoverage(trace.EditProcess(i), {trace.info().start, trace.info().end});
  RETURN_IF_ERROR(writer.Write(trace.TakeBatch()));
  RETURN_IF_ERROR(writer.Finish());
  return fsync(fd) == 0 ? absl::OkStatus()
                        : SystemError(errno, "cannot write the trace", "Free some disk space.");
}

std::future<v1::Capture> SaveSnapshot(Snapshot snapshot, capture::CaptureStore::NewFile file,
                                      const std::string& copy_dir) {
  return std::async(std::launch::async, Save, std::move(snapshot), std::move(file), copy_dir);
}

absl::Status PrepareSnapshotDir(const std::string& dir) {
  if (dir.empty()) return absl::OkStatus();
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (!error && access(dir.c_str(), W_OK) == 0) return absl::OkStatus();
  return SystemError(error ? error.value() : errno, "cannot keep snapshots in " + dir,
                     "Choose another directory with --snapshot-dir.");
}

}  // namespace tracerd::flight
