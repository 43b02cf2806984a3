#include "daemon/capture/capture_store.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <random>
#include <set>

#include "base/host_name.h"
#include "base/output_file.h"
#include "daemon/agents/job_id.h"
#include "daemon/capture/ownership.h"
#include "trace/store/trace.h"

namespace tracerd::capture {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdDigits = 8;
constexpr const char* kAdvice = "Choose another directory with --state-dir.";

bool IsId(const std::string& text) {
  return text.size() == kIdDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

std::string CommonJob(const std::vector<model::Process>& processes) {
  std::string job;
  for (const model::Process& process : processes) {
    // A launcher may have none, though its workers do.
    if (job.empty()) job = process.job;
    if (!process.job.empty() && process.job != job) return {};
  }
  return job;
}

void NameJob(v1::Capture& capture, const std::vector<model::Process>& processes,
             const std::string& chosen) {
  const std::string common = CommonJob(processes);
  capture.set_job(chosen.empty() ? common : chosen);
  if (common.empty()) return;
  std::set<std::string> names;
  for (const model::Process& process : processes) {
    for (std::string& name : agents::JobNamesOf(process)) names.insert(std::move(name));
  }
  names.erase(capture.job());
  capture.mutable_job_aliases()->Add(names.begin(), names.end());
}

v1::Capture DescribeFile(const std::string& id, UniqueFd file) {
  v1::Capture capture;
  capture.set_id(id);
  capture.set_bytes(FileSize(file.get()));
  capture.set_state(v1::Capture::STATE_INCOMPLETE);
  capture.set_end_reason("the daemon died");
  const absl::StatusOr<store::Trace> trace = store::Trace::Open(std::move(file), id);
  if (!trace.ok()) return capture;
  const model::TraceInfo& info = trace->info();
  if (trace->is_complete()) {
    capture.set_state(v1::Capture::STATE_FINISHED);
    capture.set_end_reason(info.end_reason);
  }
  capture.mutable_sources()->Add(info.sources.begin(), info.sources.end());
  capture.set_start_us(info.start / 1000);
  capture.set_duration_us((info.end - info.start) / 1000);
  capture.set_processes(trace->processes().size());
  NameJob(capture, trace->processes());
  capture.set_trigger(info.trigger);
  capture.mutable_warnings()->Add(info.warnings.begin(), info.warnings.end());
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
  store.LoadAllOf(std::nullopt);
  for (const fs::path& dir : fs::directory_iterator(store.directory_ / "users", error)) {
    if (uint32_t uid = 0; absl::SimpleAtoi(dir.filename().string(), &uid)) store.LoadAllOf(uid);
  }
  return store;
}

void CaptureStore::NewFile::Label(v1::Capture& capture) const {
  if (owner) capture.set_owner_uid(*owner);
  capture.set_key(key);
  capture.set_host(HostName());
}

void CaptureStore::LoadAllOf(const runtime::Owner& owner) {
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(DirectoryOf(owner), error)) {
    if (path.extension() == ".trd" && IsId(path.stem())) Load(owner, path.stem());
  }
}

void CaptureStore::Load(const runtime::Owner& owner, const std::string& id) {
  const UniqueFd info(open(PathOf(owner, id, ".info").c_str(), O_RDONLY | O_CLOEXEC));
  v1::Capture capture;
  const bool has_info = info.valid() && capture.ParseFromFileDescriptor(info.get()) &&
                        capture.id() == id && OwnerOf(capture) == owner;
  if (has_info && capture.state() != v1::Capture::STATE_UNSPECIFIED) {
    captures_[id] = capture;
    return;
  }
  UniqueFd file(open(PathOf(owner, id, ".trd").c_str(), O_RDONLY | O_CLOEXEC));
  // Locked means that another daemon, which shares the directory, is still writing it.
  if (!file.valid() || flock(file.get(), LOCK_SH | LOCK_NB) != 0) return;
  // The file's daemon died while making it, before any client was told of it.
  if (FileSize(file.get()) <= sizeof(store::trd::FileHeader)) return;
  const NewFile origin{id, 0, {}, owner, has_info ? capture.key() : ""};
  capture = DescribeFile(id, std::move(file));
  origin.Label(capture);
  Add(capture);
}

fs::path CaptureStore::DirectoryOf(const runtime::Owner& owner) const {
  return owner ? directory_ / "users" / std::to_string(*owner) : directory_;
}

fs::path CaptureStore::PathOf(const runtime::Owner& owner, const std::string& id,
                              const char* ending) const {
  return DirectoryOf(owner) / (id + ending);
}

uint64_t CaptureStore::BytesOf(const runtime::Owner& owner) const {
  uint64_t bytes = 0;
  for (const auto& [id, capture] : captures_)
    bytes += OwnerOf(capture) == owner ? capture.bytes() : 0;
  return bytes;
}

absl::StatusOr<CaptureStore::NewFile> CaptureStore::CreateFile(const runtime::Owner& owner,
                                                               const std::string& key) const {
  std::error_code ignored;
  if (owner) fs::create_directories(DirectoryOf(owner), ignored);
  std::random_device random;
  for (;;) {
    const uint32_t token = random() | 1U;  // never 0
    const std::string id = fmt::format("{:0{}x}", token, kIdDigits);
    if (captures_.contains(id)) continue;
    const int fd =
        open(PathOf(owner, id, ".trd").c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const int error = errno;
    if (fd < 0 && error == EEXIST) continue;
    if (fd < 0)
      return SystemError(error, "cannot create a trace in " + directory_.string(), kAdvice);
    flock(fd, LOCK_EX | LOCK_NB);
    NewFile file{id, token, UniqueFd(fd), owner, key};
    if (key.empty()) return file;
    // An early description lets the key find the capture after a crash. It is not synced, as the
    // start would wait for that.
    v1::Capture unfinished;
    unfinished.set_id(id);
    file.Label(unfinished);
    const UniqueFd info(
        open(PathOf(owner, id, ".info").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    WriteAll(info.get(), unfinished.SerializeAsString());
    return file;
  }
}

void CaptureStore::Add(const v1::Capture& capture) {
  captures_[capture.id()] = capture;
  // On a full disk this fails, and the next daemon rebuilds it. Committing also makes the trace's
  // own directory entry durable on the usual file systems.
  absl::StatusOr<OutputFile> info =
      OutputFile::Create(PathOf(OwnerOf(capture), capture.id(), ".info"));
  if (info.ok() && info->Write(capture.SerializeAsString()).ok()) info->Commit().IgnoreError();
}

absl::StatusOr<UniqueFd> CaptureStore::OpenFile(const v1::Capture& capture) const {
  const int fd = open(PathOf(OwnerOf(capture), capture.id(), ".trd").c_str(), O_RDONLY | O_CLOEXEC);
  if (fd >= 0) return UniqueFd(fd);
  const int error = errno;
  return SystemError(error, "cannot open the file of capture " + capture.id(),
                     "If it was deleted, `tracectl rm` forgets it.");
}

absl::Status CaptureStore::Delete(const v1::Capture& capture) {
  for (const char* ending : {".trd", ".info"}) {
    if (unlink(PathOf(OwnerOf(capture), capture.id(), ending).c_str()) == 0 || errno == ENOENT)
      continue;
    const int error = errno;
    return SystemError(error, "cannot delete capture " + capture.id(),
                       "Check the daemon's state directory.");
  }
  captures_.erase(captures_.find(capture.id()));
  return absl::OkStatus();
}

}  // namespace tracerd::capture
