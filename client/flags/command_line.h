// Declares tracectl's commands and their flags, and runs the one that was typed.
//
// Only command_line.cc includes CLI11, which would add seconds to the compile of every command.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/usage.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace tracerd::flags {

class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag& Required();
  // These name a flag that has already been declared.
  Flag& Excludes(const char* other);
  Flag& Needs(const char* other);
  // The heading that --help shows the flag under.
  Flag& Group(const char* title);
  // Each use of the flag takes one value, and leaves the next word alone.
  Flag& OneValueEach();

 private:
  CLI::Option* option_;
};

// A name without dashes declares a positional argument. Values must outlive the command line.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  Flag AddSwitch(const char* name, bool& value, const char* help);
  // Refuses empty text, so that an unset shell variable does not mean "all" or "no limit".
  Flag AddText(const char* name, const char* placeholder, std::string& value, const char* help);
  Flag AddTexts(const char* name, const char* placeholder, std::vector<std::string>& values,
                const char* help);
  Flag AddNumbers(const char* name, const char* placeholder, std::vector<int32_t>& values,
                  const char* help);
  Flag AddCount(const char* name, size_t& value, const char* help);
  // `help` names the choices.
  template <typename Names>
  Flag AddChoice(const char* name, std::string& value, const Names& choices, const char* help) {
    return AddDescribedChoice(name, value, {choices.begin(), choices.end()}, help);
  }
  // --help lists the choices beside the flag.
  Flag AddListedChoice(const char* name, std::string& value,
                       const std::vector<std::string>& choices, const char* help);
  // For a command that only programs run. The text may be empty.
  Flag AddInternal(const char* name, std::string& value);

  Flag AddJson(bool& value) { return AddSwitch("--json", value, "Print JSON"); }
  Flag AddOutput(std::string& path, const char* help) {
    return AddText("-o,--output", "FILE", path, help);
  }
  Flag AddNoAlign(bool& value) {
    return AddSwitch("--no-align", value, "Leave each host's times on its own clock");
  }

  // Everything after the first positional argument is one too, even if it begins with a dash.
  void EndFlagsAtPositionals();

 private:
  Flag AddDescribedChoice(const char* name, std::string& value,
                          const std::vector<std::string>& choices, const char* help);

  CLI::App* app_;
};

// The headings of `tracectl --help`.
inline constexpr const char* kWhileRunning = "Trace a job";
inline constexpr const char* kOnFiles =
    "Read a trace (.trd, torch.profiler's JSON, or a directory of them)";
inline constexpr const char* kHidden = "";

struct CommandHelp {
  const char* group;
  const char* name;
  const char* purpose;
  const char* examples;
};

class CommandLine {
 public:
  CommandLine(const char* purpose, const char* footer);
  ~CommandLine();

  // Returns the command, and the flags that `run` will get. `run` returns a status, or a status or
  // an exit code.
  template <typename Flags, typename Result>
  std::pair<Command, Flags&> Add(const CommandHelp& help, Result (*run)(const Flags&)) {
    const auto flags = std::make_shared<Flags>();
    return {AddAction(help, [flags, run] { return ToExitCode(run(*flags)); }), *flags};
  }

  // Returns the exit code.
  int Execute(int argc, char** argv);

 private:
  using Action = std::function<absl::StatusOr<int>()>;

  static absl::StatusOr<int> ToExitCode(absl::StatusOr<int> code) { return code; }
  static absl::StatusOr<int> ToExitCode(const absl::Status& status) {
    RETURN_IF_ERROR(status);
    return 0;
  }
  Command AddAction(const CommandHelp& help, Action action);

  std::unique_ptr<CLI::App> app_;
  std::map<const CLI::App*, Action> actions_;
};

}  // namespace tracerd::flags
