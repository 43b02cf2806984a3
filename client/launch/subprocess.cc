#include "client/launch/subprocess.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace tracerd::launch {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.emplace_back(name).append("=").append(value);
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) == 0) return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
  const int error = errno;
  return SystemError(error, "cannot make a pipe", "Raise `ulimit -n`.");
}

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (options.input >= 0) posix_spawn_file_actions_adddup2(&actions, options.input, STDIN_FILENO);
  if (options.output >= 0)
    posix_spawn_file_actions_adddup2(&actions, options.output, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           (options.keeps_blocked_signals ? 0 : POSIX_SPAWN_SETSIGMASK) |
                               (options.in_new_session ? POSIX_SPAWN_SETSID : 0));

  std::vector<std::string> command = options.command;
  std::vector<std::string> environment = EnvironmentWith(options.environment);
  pid_t child = 0;
  const auto spawn = [&] {
    return posix_spawnp(&child, command.front().c_str(), &actions, &attributes,
                        Pointers(command).data(), Pointers(environment).data());
  };
  int error = spawn();
  // Unlike execvp, posix_spawnp does not give a script without #! to the shell.
  if (error == ENOEXEC) {
    command.front() = FindProgram(command.front()).value_or(command.front());
    command.insert(command.begin(), {"/bin/sh", "--"});
    error = spawn();
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return child;
  const absl::Status failure =
      SystemError(error, "cannot run " + options.command.front(),
                  "Check that it is executable, and that a script's #! line is valid.");
  return error == ENOENT ? absl::NotFoundError(failure.message()) : failure;
}

int WaitFor(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::optional<fs::path> FindProgram(const std::string& name) {
  const auto is_program = [](const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) {
    return is_program(name) ? std::optional<fs::path>(name) : std::nullopt;
  }
  const char* search = std::getenv("PATH");
  for (const absl::string_view dir :
       absl::StrSplit(search != nullptr ? search : "/bin:/usr/bin", ':')) {
    if (fs::path path = fs::path(std::string(dir)) / name; is_program(path)) return path;
  }
  return std::nullopt;
}

fs::path InstallPrefix() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

}  // namespace tracerd::launch
