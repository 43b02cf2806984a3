#include "client/attach/job_adapter.h"

#include <fmt/format.h>

#include <filesystem>

#include "client/launch/torch_adapter.h"
#include "probes/proc_files.h"

namespace tracerd::attach {
namespace {

constexpr std::string_view kTorchModule = "/torch/_C.";

// The job's Python is its user's to change, so it must not run with more rights than that user has.
std::vector<std::string> WayIn(const Target& target) {
  const bool is_ours = target.uid == geteuid();
  if (is_ours && target.Shares("ns/mnt")) return {"env"};
  std::vector<std::string> command = {"nsenter", fmt::format("--target={}", target.pid)};
  if (!target.Shares("ns/mnt")) command.insert(command.end(), {"--mount", "--root"});
  if (!target.Shares("ns/pid")) command.emplace_back("--pid");
  if (!is_ours) {
    command.push_back(fmt::format("--setuid={}", target.uid));
    command.push_back(fmt::format("--setgid={}", target.gid));
  } else if (!target.Shares("ns/user")) {
    command.insert(command.end(), {"--user", "--preserve-credentials"});
  }
  command.insert(command.end(), {"env", "-i"});
  return command;
}

}  // namespace

std::string TorchRootOf(const Target& target) {
  const Mapping* module = target.Maps(fmt::format("*{}*", kTorchModule));
  return module != nullptr ? module->file.substr(0, module->file.rfind(kTorchModule)) : "";
}

std::string PrepareAdapter(const Target& target, const std::string& prefix) {
  std::vector<std::string> command = WayIn(target);
  const bool is_inside = command.size() > 1;
  const std::map<std::string, std::string> theirs = probes::proc::ReadEnvironment(target.pid);
  const auto pass = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (theirs.contains(name)) command.push_back(fmt::format("{}={}", name, theirs.at(name)));
    }
  };
  pass({"LD_LIBRARY_PATH", "PYTHONHOME"});
  if (is_inside) {
    command.emplace_back("PATH=/usr/local/bin:/usr/bin:/bin");
    pass({"PATH", "HOME", "XDG_CACHE_HOME", "TRACERD_CACHE_DIR", "CXX", "CUDA_HOME"});
  }
  command.emplace_back("TRACERD=0");
  command.push_back(
      fmt::format("PYTHONPATH={}/lib/tracerd/python:{}", prefix, TorchRootOf(target)));
  // Another program may embed Python.
  std::error_code ignored;
  const std::filesystem::path program =
      std::filesystem::read_symlink(target.ProcPath("exe"), ignored);
  command.push_back(program.filename().string().starts_with("python")
                        ? program.string()
                        : fmt::format("python3.{}", target.sampled.python_minor));
  const launch::AdapterCheck check = launch::CheckAdapterWith(std::move(command), true);
  return check.state == launch::AdapterState::kReady ? check.reason : "";
}

}  // namespace tracerd::attach
