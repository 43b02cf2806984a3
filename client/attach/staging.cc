#include "client/attach/staging.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "client/launch/subprocess.h"
#include "proto/handshake.h"

namespace tracerd::attach {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "lib/libtracerd.so.1";
constexpr const char* kPythonPath = "lib/tracerd/python";
// The job's __main__ gets no names. Each read gives up the GIL, which a busy job may then keep for
// long, so it hurries as load_into_running_job.py does.
constexpr std::string_view kOpener = R"py(exec("""import posix as p,sys,_imp
_imp.acquire_lock();i=sys.getswitchinterval();sys.setswitchinterval(2e-5)
try:d=p.open('{}',0);s=p.read(d,65536);p.close(d)
except OSError:s=''
sys.setswitchinterval(i+1e-9);_imp.release_lock();exec(s,{{}})""",{{}}))py";
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW;

absl::Status CannotWrite() {
  return absl::FailedPreconditionError(
      fmt::format("its /tmp cannot be written to ({})", std::strerror(errno)));
}

std::string PathOf(const UniqueFd& folder) {
  return fmt::format("/proc/{}/fd/{}", getpid(), folder.get());
}

UniqueFd OpenTmpOf(const Target& target) {
  return UniqueFd(target.Shares("root") && target.Shares("ns/mnt")
                      ? open("/tmp/.", kFolderFlags)
                      : open(target.ProcPath("root/tmp").c_str(), kFolderFlags));
}

UniqueFd OpenFolder(const UniqueFd& parent, const std::string& name, mode_t mode) {
  UniqueFd folder(openat(parent.get(), name.c_str(), kFolderFlags));
  struct stat status {};
  const bool is_ours = fstat(folder.get(), &status) == 0 && status.st_uid == geteuid();
  return is_ours && fchmod(folder.get(), mode) == 0 ? std::move(folder) : UniqueFd();
}

// Appends random letters to `name`.
UniqueFd MakeUniqueFolder(const UniqueFd& parent, std::string& name, mode_t mode) {
  std::string path = fmt::format("{}/{}XXXXXX", PathOf(parent), name);
  if (mkdtemp(path.data()) == nullptr) return {};
  name = fs::path(path).filename();
  return OpenFolder(parent, name, mode);
}

UniqueFd MakeFile(const UniqueFd& folder, const std::string& name, std::string_view bytes) {
  UniqueFd file(openat(folder.get(), name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0));
  const bool is_whole = fchmod(file.get(), 0644) == 0 && WriteAll(file.get(), bytes) == 0;
  return is_whole ? std::move(file) : UniqueFd();
}

std::string ReadWhole(const fs::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return ReadAt(file.get(), 0, FileSize(file.get()));
}

UniqueFd MakeFolder(const UniqueFd& parent, const std::string& name) {
  mkdirat(parent.get(), name.c_str(), 0700);
  return OpenFolder(parent, name, 0755);
}

// NOLINTNEXTLINE(misc-no-recursion): the installation is a few folders deep.
bool Copy(const fs::path& from, const UniqueFd& into) {
  std::error_code error;
  if (!fs::is_directory(from, error))
    return MakeFile(into, from.filename(), ReadWhole(from)).valid();
  const UniqueFd folder = MakeFolder(into, from.filename());
  for (fs::directory_iterator entry(from, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename() != "__pycache__" && !Copy(entry->path(), folder)) return false;
  }
  return folder.valid() && !error;
}

bool CanRead(const Target& target, const fs::path& file) {
  std::error_code error;
  if (!fs::equivalent(file, target.ProcPath("root") + file.string(), error)) return false;
  for (fs::path each = file; target.uid != geteuid() && each != each.root_path();
       each = each.parent_path()) {
    const fs::perms needed = each == file ? fs::perms::others_read : fs::perms::others_exec;
    if ((fs::status(each, error).permissions() & needed) == fs::perms::none) return false;
  }
  return true;
}

std::string AsPythonBytes(const std::string& text) {
  return fmt::format("bytes.fromhex('{}')", absl::BytesToHexString(text));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Staging>> Staging::In(const Target& target) {
  auto staging = std::make_unique<Staging>();
  staging->tmp_ = OpenTmpOf(target);
  if (!staging->tmp_.valid()) return CannotWrite();
  staging->name_ = "tracerd-load-";
  staging->folder_ = MakeUniqueFolder(staging->tmp_, staging->name_, 0711);
  if (!staging->folder_.valid()) return CannotWrite();
  return staging;
}

Staging::~Staging() {
  for (const std::string& name : invitations_) unlinkat(tmp_.get(), name.c_str(), 0);
  for (const std::string& name : files_) unlinkat(folder_.get(), name.c_str(), 0);
  if (folder_.valid()) unlinkat(tmp_.get(), name_.c_str(), AT_REMOVEDIR);
}

std::string Staging::runtime_dir() const { return PathOf(folder_); }

absl::Status Staging::Invite(const Target& target, const std::string& runtime_dir) {
  std::error_code ignored;
  if (const UniqueFd its = OpenTmpOf(target); !fs::equivalent(PathOf(its), PathOf(tmp_), ignored))
    return absl::FailedPreconditionError("it is in another container; attach to it by itself");
  const UniqueFd& lock =
      locks_.emplace_back(open(target.ProcPath("").c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return absl::FailedPreconditionError("another `tracectl attach` has it");
  const std::string name = fs::path(abi::InvitationFor(target.own_pid)).filename();
  const std::string destination = runtime_dir.empty() ? name_ : fs::absolute(runtime_dir).string();
  unlinkat(tmp_.get(), name.c_str(), 0);  // a killed tracectl leaves it
  if (symlinkat(destination.c_str(), tmp_.get(), name.c_str()) != 0) return CannotWrite();
  invitations_.push_back(name);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Staging::PrefixFor(const Target& target) {
  const fs::path ours = launch::InstallPrefix();
  if (CanRead(target, ours / kLibrary)) return ours.string();
  if (copied_prefix_.empty()) {
    std::string name = "tracerd-agent-";
    const UniqueFd lib = MakeFolder(MakeUniqueFolder(tmp_, name, 0755), "lib");
    if (!Copy(ours / kLibrary, lib) || !Copy(ours / "lib/tracerd", lib)) return CannotWrite();
    copied_prefix_ = "/tmp/" + name;
  }
  return copied_prefix_;
}

absl::StatusOr<Script> Staging::WriteScript(const Target& target, const std::string& adapter) {
  ASSIGN_OR_RETURN(const fs::path prefix, PrefixFor(target));
  const std::string source = files_.emplace_back(fmt::format("{}.py", target.pid));
  const std::string answer = files_.emplace_back(fmt::format("{}.answer", target.pid));
  const std::string folder = fmt::format("/tmp/{}/", name_);
  const std::string text =
      fmt::format("{}\nstart({}, {}, {}, {})\n",
                  ReadWhole(launch::InstallPrefix() / kPythonPath / "load_into_running_job.py"),
                  AsPythonBytes(folder + source), AsPythonBytes(folder + answer),
                  AsPythonBytes(prefix / kPythonPath / "tracerd"), AsPythonBytes(adapter));
  const std::string starter = files_.emplace_back(source + "-start");
  Script script{fmt::format(kOpener, folder + source), folder + starter, source,
                MakeFile(folder_, source, text), MakeFile(folder_, answer, "")};
  const std::string start = fmt::format("import _thread\n_thread.start_new_thread(exec, ({},))",
                                        AsPythonBytes(script.opener) + ", {}");
  if (!script.source.valid() || !script.answer.valid() ||
      !MakeFile(folder_, starter, start).valid() ||
      (target.uid != geteuid() && fchown(script.answer.get(), target.uid, -1) != 0)) {
    return CannotWrite();
  }
  return script;
}

void Staging::Abandon(const Script& script) {
  if (ftruncate(script.source.get(), 0) == 0)
    std::erase_if(files_, [&](const std::string& name) { return name.starts_with(script.name); });
}

}  // namespace tracerd::attach
