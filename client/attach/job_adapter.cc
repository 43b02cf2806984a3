#include "client/attach/job_adapter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "client/launch/torch_adapter.h"
#include "probes/proc_files.h"

namespace tracerd::attach {
namespace {

constexpr std::string_view kTorchModule = "/torch/_C.";
using Environment = std::map<std::string, std::string>;

// The job's Python is its user's to change, so it runs with no more rights than the job has.
class JobsContext {
 public:
  explicit JobsContext(const Target& target)
      : target_(target),
        root_(open(target.ProcPath("root").c_str(), O_PATH | O_CLOEXEC)),
        is_root_shared_(target.Shares("root") && target.Shares("ns/mnt")) {
    const bool is_ours = target.uid == geteuid();
    for (const std::string name : {"ns/user", "ns/net", "ns/ipc", "ns/pid", "ns/mnt"}) {
      if (!target.Shares(name) && (is_ours || name != "ns/user"))
        namespaces_.emplace_back(open(target.ProcPath(name).c_str(), O_RDONLY | O_CLOEXEC));
    }
    // In a user namespace that we do not enter, its capabilities mean less than they would here.
    if (is_ours || target.Shares("ns/user"))
      capabilities_ =
          probes::proc::MaskAfter(probes::proc::ReadFile(target.pid, "status"), "\nCapEff:");
  }

  // In a forked child. It returns in a further one, which is in the job's pid namespace.
  bool Enter() const {
    const bool is_ours = target_.uid == geteuid();
    const auto enter = [](const UniqueFd& space) { return setns(space.get(), 0) == 0; };
    if (!std::ranges::all_of(namespaces_, enter)) return false;
    if (!is_root_shared_ && (fchdir(root_.get()) != 0 || chroot(".") != 0)) return false;
    if (!is_ours &&
        (setgroups(0, nullptr) != 0 || setgid(target_.gid) != 0 || setuid(target_.uid) != 0)) {
      return false;
    }
    if (!LimitCapabilities() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return false;
    const pid_t inner = fork();
    if (inner <= 0) return inner == 0;
    int status = 0;
    _exit(waitpid(inner, &status, 0) == inner && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
  }

 private:
  bool LimitCapabilities() const {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    if (syscall(SYS_capget, &header, sets.data()) != 0) return false;
    for (size_t i = 0; i < sets.size(); ++i) {
      const uint32_t kept = sets[i].permitted & static_cast<uint32_t>(capabilities_ >> 32 * i);
      sets[i] = {kept, kept, 0};
    }
    return syscall(SYS_capset, &header, sets.data()) == 0;
  }

  const Target& target_;
  UniqueFd root_;
  bool is_root_shared_;
  std::vector<UniqueFd> namespaces_;
  uint64_t capabilities_ = 0;
};

// Where the job is ours in every way, so are the compiler and the cache.
std::vector<std::string> EnvironmentFor(const Target& target, const std::string& prefix) {
  const Environment theirs = probes::proc::ReadEnvironment(target.pid);
  const bool is_ours = target.uid == geteuid() && target.Shares("ns/mnt");
  Environment chosen = {{"PATH", "/usr/local/bin:/usr/bin:/bin"}};
  for (const char* name :
       {"PATH", "HOME", "XDG_CACHE_HOME", "TRACERD_CACHE_DIR", "CXX", "CUDA_HOME"}) {
    if (theirs.contains(name)) chosen[name] = theirs.at(name);
    if (const char* ours = std::getenv(name); ours != nullptr && is_ours) chosen[name] = ours;
  }
  for (const char* name : {"LD_LIBRARY_PATH", "PYTHONHOME"}) {
    if (theirs.contains(name)) chosen[name] = theirs.at(name);
  }
  chosen["TRACERD"] = "0";
  chosen["PYTHONPATH"] = fmt::format("{}/lib/tracerd/python:{}", prefix, TorchRootOf(target));
  std::vector<std::string> entries;
  entries.reserve(chosen.size());
  for (const auto& [name, value] : chosen) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> PointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

std::string TorchRootOf(const Target& target) {
  const Mapping* module = target.Maps(fmt::format("*{}*", kTorchModule));
  return module != nullptr ? module->file.substr(0, module->file.rfind(kTorchModule)) : "";
}

std::string PrepareAdapter(const Target& target, const std::string& prefix) {
  const auto spawn = [&](launch::SpawnOptions options) -> absl::StatusOr<pid_t> {
    const JobsContext context(target);
    std::vector<std::string> environment = EnvironmentFor(target, prefix);
    std::vector<char*> variables = PointersTo(environment);
    const std::vector<char*> arguments = PointersTo(options.command);
    const pid_t child = fork();
    if (child < 0) return SystemError(errno, "cannot fork", "");
    if (child != 0) return child;
    sigset_t none{};
    sigprocmask(SIG_SETMASK, &none, nullptr);
    environ = variables.data();
    if (dup2(options.input, STDIN_FILENO) >= 0 && dup2(options.output, STDOUT_FILENO) >= 0 &&
        context.Enter()) {
      execvp(arguments.front(), arguments.data());
    }
    _exit(1);
  };
  // Another program may embed Python.
  std::error_code ignored;
  const std::filesystem::path program =
      std::filesystem::read_symlink(target.ProcPath("exe"), ignored);
  const launch::AdapterCheck check =
      launch::CheckAdapter(program.filename().string().starts_with("python")
                               ? program.string()
                               : fmt::format("python3.{}", target.sampled.python_minor),
                           true, spawn);
  return check.state == launch::AdapterState::kReady ? check.reason : "";
}

}  // namespace tracerd::attach
