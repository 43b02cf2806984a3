#include "client/launch/torch_adapter.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "client/launch/subprocess.h"

namespace tracerd::launch {
namespace {

// Valid in any Python. The exit codes are _adapter.py's, and 4 for an old Python.
constexpr const char* kScript =
    "import sys\n"
    "if sys.version_info < (3, 10): sys.exit(4)\n"
    "sys.path[:] = filter(None, sys.path)\n"  // no file of the current directory may be run
    "from tracerd._adapter import main\n"
    "sys.exit(main(sys.argv[1:]))";

std::optional<std::string> FirstPythonAmong(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const std::string name = std::filesystem::path(word).filename();
    const bool is_python =
        name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
    if (is_python && FindProgram(word)) return word;
  }
  return std::nullopt;
}

std::vector<std::string> ShebangOf(const std::string& program) {
  const UniqueFd file(open(FindProgram(program).value_or("").c_str(), O_RDONLY | O_CLOEXEC));
  const std::string start = ReadAt(file.get(), 0, 512);
  if (!start.starts_with("#!")) return {};
  return absl::StrSplit(start.substr(2, start.find('\n') - 2), absl::ByAnyChar(" \t\r"));
}

// Relative entries would lead back to the current directory.
std::string AbsolutePythonPath() {
  const std::vector<std::string> entries =
      absl::StrSplit(PythonPathWithAgent(), ':',
                     [](absl::string_view entry) { return absl::StartsWith(entry, "/"); });
  return absl::StrJoin(entries, ":");
}

}  // namespace

std::string PythonPathWithAgent() {
  const std::string ours = InstallPrefix() / "lib/tracerd/python";
  const char* theirs = std::getenv("PYTHONPATH");
  return theirs != nullptr && *theirs != '\0' ? ours + ':' + theirs : ours;
}

std::optional<std::string> GuessPython(const std::vector<std::string>& command) {
  std::optional<std::string> python = FirstPythonAmong(command);
  if (!python && !command.empty()) python = FirstPythonAmong(ShebangOf(command.front()));
  return python ? python : FirstPythonAmong({"python", "python3"});
}

AdapterCheck CheckAdapter(const std::string& python, bool build_if_missing,
                          const std::function<absl::StatusOr<pid_t>(SpawnOptions)>& spawn) {
  const UniqueFd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  const absl::StatusOr<UniqueFd> answer = CreateScratchFile();
  const int output = answer.ok() ? answer->get() : nothing.get();
  const absl::StatusOr<pid_t> child =
      spawn({.command = {python, "-c", kScript, build_if_missing ? "--build" : "--check"},
             .environment = {{"TRACERD", "0"}, {"PYTHONPATH", AbsolutePythonPath()}},
             .input = nothing.get(),
             .output = output});
  const int status = child.ok() ? WaitFor(*child) : -1;
  const std::string said(absl::StripAsciiWhitespace(ReadAt(output, 0, 4096)));
  switch (WIFEXITED(status) ? WEXITSTATUS(status) : 1) {
    case 0:
      return {AdapterState::kReady, said};
    case 3:
      return {AdapterState::kNoTorch, ""};
    case 4:
      return {AdapterState::kPythonTooOld, ""};
    case 5:
      return {AdapterState::kUnsupported, said};
    default:
      return {AdapterState::kMissing, ""};
  }
}

}  // namespace tracerd::launch
