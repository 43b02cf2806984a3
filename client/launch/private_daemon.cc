#include "client/launch/private_daemon.h"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "client/launch/subprocess.h"
#include "trace/import/partial_traces.h"

namespace tracerd::launch {
namespace {

namespace fs = std::filesystem;

// Longer, and a socket's path would not fit.
constexpr size_t kLongestTemporaryDir = 70;
constexpr uint64_t kUsualMinFree = uint64_t{256} << 20;
constexpr const char* kFlightPrefix = "tracerd-flight-";

absl::StatusOr<fs::path> MakeDirectory(const fs::path& prefix) {
  std::string path = fs::absolute(prefix).string() + "XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return path;
  const int error = errno;
  return SystemError(error, "cannot make a directory in " + prefix.parent_path().string(),
                     "Set TMPDIR to a directory that you can write to.");
}

fs::path TemporaryDir() {
  std::error_code error;
  const fs::path dir = fs::temp_directory_path(error);
  const bool is_usable =
      !error && dir.native().size() <= kLongestTemporaryDir && access(dir.c_str(), W_OK) == 0;
  return is_usable ? dir : "/tmp";
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start(
    const fs::path& output, const std::string& runtime_dir, const std::vector<std::string>& flags) {
  auto daemon = std::make_unique<PrivateDaemon>();
  std::error_code ignored;
  const bool is_device = fs::exists(output, ignored) && !fs::is_regular_file(output, ignored);
  const bool is_flight = std::ranges::count(flags, "--flight-recorder") != 0;
  daemon->runtime_dir_ = runtime_dir;
  if (runtime_dir.empty()) {
    ASSIGN_OR_RETURN(daemon->runtime_dir_,
                     MakeDirectory(TemporaryDir() / (is_flight ? kFlightPrefix : "tracerd-run-")));
  }
  ASSIGN_OR_RETURN(daemon->state_dir_,
                   importer::MakePartialDir(is_device ? TemporaryDir() : output.parent_path()));
  // A snapshot is small, and is most wanted when the job has filled the disk.
  const uint64_t min_free =
      is_flight ? 0 : std::min(kUsualMinFree, FreeBytes(daemon->state_dir_) / 2);
  ASSIGN_OR_RETURN(Pipe lifeline, MakePipe());
  ASSIGN_OR_RETURN(Pipe ready, MakePipe());
  std::vector<std::string> command = {InstallPrefix() / "bin/tracerd",
                                      "--private",
                                      "--log-level=warning",
                                      "--min-free=" + std::to_string(min_free),
                                      "--runtime-dir",
                                      daemon->runtime_dir_,
                                      "--state-dir",
                                      daemon->state_dir_};
  command.insert(command.end(), flags.begin(), flags.end());
  ASSIGN_OR_RETURN(daemon->pid_, Spawn({.command = command,
                                        .environment = {},
                                        .input = lifeline.read.get(),
                                        .output = ready.write.get(),
                                        .in_new_session = true}));
  daemon->lifeline_ = std::move(lifeline.write);
  ready.write = UniqueFd();
  if (char byte = 0; read(ready.read.get(), &byte, 1) != 1) {
    return absl::InternalError("the private daemon did not start; its message is above.");
  }
  return daemon;
}

std::vector<std::string> PrivateDaemon::FlightRuntimeDirs() {
  std::vector<std::string> dirs;
  std::error_code error;
  for (fs::directory_iterator entry(TemporaryDir(), error), end; entry != end;
       entry.increment(error)) {
    struct stat owner {};
    if (entry->path().filename().string().starts_with(kFlightPrefix) &&
        lstat(entry->path().c_str(), &owner) == 0 && owner.st_uid == geteuid()) {
      dirs.push_back(entry->path());
    }
  }
  return dirs;
}

std::vector<std::string> WatchFlags(const std::vector<int32_t>& pids, bool takes_native) {
  std::vector<std::string> flags;
  flags.reserve(pids.size() + 1);
  for (const int32_t pid : pids) flags.push_back("--watch=" + std::to_string(pid));
  if (takes_native) flags.emplace_back("--native");
  return flags;
}

void PrivateDaemon::TellOfTermination() const { kill(pid_, SIGTERM); }

PrivateDaemon::~PrivateDaemon() {
  WriteAll(lifeline_.get(), "\n");  // without this, the daemon takes us to have been killed
  lifeline_ = UniqueFd();
  if (pid_ != 0) {
    kill(pid_, SIGCONT);  // a stopped daemon would never end
    WaitFor(pid_);
  }
  std::error_code ignored;
  fs::remove(runtime_dir_, ignored);
  importer::RemovePartialDir(state_dir_);
}

}  // namespace tracerd::launch
