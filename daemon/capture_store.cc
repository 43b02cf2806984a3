#include "daemon/capture_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <random>

#include "trace/base/output_file.h"
#include "trace/store/trace.h"

namespace tracerd {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdDigits = 8;
constexpr const char* kAdvice = "Choose another directory with --state-dir.";

bool IsId(const std::string& text) {
  return text.size() == kIdDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

std::string CommonJob(const std::vector<Process>& processes) {
  std::string job;
  for (const Process& process : processes) {
    // A launcher may have none, though its workers do.
    if (job.empty()) job = process.job;
    if (!process.job.empty() && process.job != job) return {};
  }
  return job;
}

v1::Capture DescribeFile(const std::string& id, UniqueFd file) {
  v1::Capture capture;
  capture.set_id(id);
  capture.set_bytes(FileSize(file.get()));
  capture.set_state(v1::Capture::STATE_INCOMPLETE);
  capture.set_end_reason("the daemon died");
  const absl::StatusOr<Trace> trace = Trace::Open(std::move(file), id);
  if (!trace.ok()) return capture;
  const TraceInfo& info = trace->info();
  if (trace->is_complete()) {
    capture.set_state(v1::Capture::STATE_FINISHED);
    capture.set_end_reason(info.end_reason);
  }
  capture.mutable_sources()->Add(info.sources.begin(), info.sources.end());
  capture.set_start_us(info.start / 1000);
  capture.set_duration_us((info.end - info.start) / 1000);
  capture.set_processes(trace->processes().size());
  capture.set_job(CommonJob(trace->processes()));
  capture.set_trigger(info.trigger);
  capture.set_events(trace->CountEvents());
  capture.set_lost(trace->CountLost());
  return capture;
}

absl::StatusOr<CaptureStore> CaptureStore::Open(const fs::path& directory) {
  std::error_code error;
  CaptureStore store(fs::absolute(directory, error));
  fs::create_directories(directory, error);
  if (!error && access(directory.c_str(), R_OK | W_OK) != 0) error.assign(errno, error.category());
  if (error) {
    return SystemError(error.value(), "cannot keep traces in " + directory.string(), kAdvice);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
    const std::string id = entry.path().stem();
    if (entry.path().extension() == ".trd" && IsId(id)) store.Load(id);
  }
  return store;
}

void CaptureStore::Load(const std::string& id) {
  const UniqueFd info(open(PathOf(id, ".info").c_str(), O_RDONLY | O_CLOEXEC));
  if (v1::Capture capture;
      info.valid() && capture.ParseFromFileDescriptor(info.get()) && capture.id() == id) {
    captures_[id] = capture;
    return;
  }
  UniqueFd file(open(PathOf(id, ".trd").c_str(), O_RDONLY | O_CLOEXEC));
  // Locked means that another daemon, which shares the directory, is still writing it.
  if (file.valid() && flock(file.get(), LOCK_SH | LOCK_NB) == 0)
    Add(DescribeFile(id, std::move(file)));
}

fs::path CaptureStore::PathOf(const std::string& id, const char* ending) const {
  return directory_ / (id + ending);
}

absl::StatusOr<CaptureStore::NewFile> CaptureStore::CreateFile() const {
  std::random_device random;
  for (;;) {
    const uint32_t token = random() | 1U;  // never 0
    const std::string id = fmt::format("{:0{}x}", token, kIdDigits);
    const int fd = open(PathOf(id, ".trd").c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const int error = errno;
    if (fd >= 0) {
      flock(fd, LOCK_EX | LOCK_NB);
      return NewFile{id, token, UniqueFd(fd)};
    }
    if (error != EEXIST) {
      return SystemError(error, "cannot create a trace in " + directory_.string(), kAdvice);
    }
  }
}

void CaptureStore::Add(const v1::Capture& capture) {
  captures_[capture.id()] = capture;
  // On a full disk this fails, and the next daemon rebuilds it. Committing also makes the trace's
  // own directory entry durable on the usual file systems.
  absl::StatusOr<OutputFile> info = OutputFile::Create(PathOf(capture.id(), ".info"));
  if (info.ok() && info->Write(capture.SerializeAsString()).ok()) info->Commit().IgnoreError();
}

absl::StatusOr<v1::Capture> CaptureStore::Find(const std::string& id) const {
  const auto found = captures_.find(id);
  if (found != captures_.end()) return found->second;
  return absl::NotFoundError(
      fmt::format("there is no capture \"{}\". `tracectl list` shows the ids.", id.substr(0, 64)));
}

absl::StatusOr<UniqueFd> CaptureStore::OpenFile(const std::string& id) const {
  RETURN_IF_ERROR(Find(id).status());
  const int fd = open(PathOf(id, ".trd").c_str(), O_RDONLY | O_CLOEXEC);
  if (fd >= 0) return UniqueFd(fd);
  const int error = errno;
  return SystemError(error, "cannot open the file of capture " + id,
                     "If it was deleted, `tracectl rm` forgets it.");
}

absl::Status CaptureStore::Delete(const std::string& id) {
  RETURN_IF_ERROR(Find(id).status());
  for (const char* ending : {".trd", ".info"}) {
    if (unlink(PathOf(id, ending).c_str()) == 0 || errno == ENOENT) continue;
    const int error = errno;
    return SystemError(error, "cannot delete capture " + id, "Check the daemon's state directory.");
  }
  captures_.erase(id);
  return absl::OkStatus();
}

}  // namespace tracerd
