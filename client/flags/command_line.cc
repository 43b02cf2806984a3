#include "client/flags/command_line.h"

#include <CLI/CLI.hpp>

#include <cstdio>

#include "client/output/terminal.h"

namespace tracerd::flags {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

}  // namespace

Flag& Flag::Required() {
  option_->required();
  return *this;
}

Flag& Flag::Excludes(const char* other) {
  option_->excludes(other);
  return *this;
}

Flag& Flag::Needs(const char* other) {
  option_->needs(other);
  return *this;
}

Flag& Flag::Group(const char* title) {
  option_->group(title);
  return *this;
}

Flag& Flag::OneValueEach() {
  option_->allow_extra_args(false);
  return *this;
}

Flag Command::AddSwitch(const char* name, bool& value, const char* help) {
  return Flag(app_->add_flag(name, value, help));
}

Flag Command::AddText(const char* name, const char* placeholder, std::string& value,
                      const char* help) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  return Flag(app_->add_option(name, value, help)->type_name(placeholder)->check(not_empty));
}

Flag Command::AddTexts(const char* name, const char* placeholder, std::vector<std::string>& values,
                       const char* help) {
  return Flag(app_->add_option(name, values, help)->type_name(placeholder));
}

Flag Command::AddNumbers(const char* name, const char* placeholder, std::vector<int32_t>& values,
                         const char* help) {
  return Flag(app_->add_option(name, values, help)->type_name(placeholder));
}

Flag Command::AddCount(const char* name, size_t& value, const char* help) {
  const CLI::Validator is_count = CLI::Range(0, INT32_MAX).description("");
  return Flag(app_->add_option(name, value, help)->type_name("N")->check(is_count));
}

Flag Command::AddDescribedChoice(const char* name, std::string& value,
                                 const std::vector<std::string>& choices, const char* help) {
  const CLI::Validator is_choice = CLI::IsMember(choices).description("");
  return Flag(app_->add_option(name, value, help)->type_name("WHAT")->check(is_choice));
}

Flag Command::AddListedChoice(const char* name, std::string& value,
                              const std::vector<std::string>& choices, const char* help) {
  return Flag(app_->add_option(name, value, help)->type_name("")->check(CLI::IsMember(choices)));
}

Flag Command::AddInternal(const char* name, std::string& value) {
  return Flag(app_->add_option(name, value));
}

void Command::EndFlagsAtPositionals() { app_->positionals_at_end(); }

CommandLine::CommandLine(const char* purpose, const char* footer)
    : app_(std::make_unique<CLI::App>(purpose, "tracectl")) {
  app_->set_version_flag("--version", TRACERD_VERSION);
  app_->require_subcommand(0, 1);
  app_->get_formatter()->column_width(26);
  app_->footer(footer);
}

CommandLine::~CommandLine() = default;

Command CommandLine::AddAction(const CommandHelp& help, Action action) {
  CLI::App* command = app_->add_subcommand(help.name, help.purpose)->group(help.group);
  command->footer(std::string("Examples:\n") + help.examples);
  actions_[command] = std::move(action);
  return Command(command);
}

int CommandLine::Execute(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app_->exit(error);
    const auto chosen = app_->get_subcommands();
    output::Complain(std::string(error.what()) + ". See `tracectl " +
                     (chosen.empty() ? "" : chosen.front()->get_name() + " ") + "--help`.");
    return kWrongUsage;
  }
  if (app_->get_subcommands().empty()) {
    std::fputs(app_->help().c_str(), stderr);
    return kWrongUsage;
  }
  absl::StatusOr<int> result = actions_.at(app_->get_subcommands().front())();
  if (result.ok() && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)) {
    result = SystemError(errno, "cannot write the result", "Check where stdout goes.");
  }
  if (result.ok()) return *result;
  output::Complain(MessageOf(result.status()));
  return IsUsageError(result.status()) ? kWrongUsage : kFailed;
}

}  // namespace tracerd::flags
