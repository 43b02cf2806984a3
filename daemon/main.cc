// The command line.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "daemon/api/stack_dump.h"
#include "daemon/serve.h"

namespace tracerd {
namespace {

void AddSettingFlags(CLI::App& app, std::map<std::string, std::string>& flags) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  for (const auto& [name, placeholder, usual, help, parse, needs_restart] :
       runtime::AllSettings()) {
    if (placeholder == nullptr) {
      app.add_flag(fmt::format("--{}", name), flags[name], help);
    } else {
      const std::string text = *usual != '\0' ? fmt::format("{} (default: {})", help, usual) : help;
      app.add_option(fmt::format("--{}", name), flags[name], text)
          ->type_name(placeholder)
          ->check(not_empty);
    }
  }
}

int Main(int argc, char** argv) {
  CLI::App app(
      "Collects traces from the PyTorch and CUDA jobs on this host. Control it with tracectl.",
      "tracerd");
  app.set_version_flag("--version", TRACERD_VERSION);
  runtime::SettingSources sources;
  app.add_option("--config", sources.file,
                 "A TOML file whose keys are the flags below; SIGHUP reloads it")
      ->type_name("FILE");
  std::string file_to_check;
  const CLI::Option* only_checks = app.add_option("--check-config", file_to_check,
                                                  "Only check the settings, or those in this file")
                                       ->type_name("[FILE]")
                                       ->expected(0, 1);
  AddSettingFlags(app, sources.flags);
  // For tracectl: write a line to stdout when ready, and exit when stdin closes.
  CLI::Option* is_private = app.add_flag("--private", sources.is_private)->group("");
  app.add_option("--watch", sources.watched.pids)->needs(is_private)->group("");
  // For tracectl: write that process's ProcessStacks to stdout, with the caller's permissions.
  int32_t pid_to_dump = 0;
  app.add_option("--dump-stacks", pid_to_dump)->group("");
  const CLI::Option* with_native =
      app.add_flag("--native", sources.watched.takes_native)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (pid_to_dump != 0) {
    return api::DumpStacksOfPid(pid_to_dump, !with_native->empty())
                   .SerializeToFileDescriptor(STDOUT_FILENO)
               ? 0
               : 1;
  }
  if (!file_to_check.empty()) sources.file = file_to_check;
  const absl::StatusOr<runtime::Settings> settings = runtime::ReadSettings(sources);
  if (!settings.ok()) {
    fmt::print(stderr, "tracerd: {}\n", MessageOf(settings.status()));
    return 2;
  }
  if (!only_checks->empty()) {
    fmt::print("{} valid\n", sources.file.empty() ? "the flags are" : sources.file + " is");
    return 0;
  }
  const absl::Status status = Serve(sources, *settings);
  if (!status.ok()) fmt::print(stderr, "tracerd: {}\n", MessageOf(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace tracerd

int main(int argc, char** argv) { return tracerd::Main(argc, argv); }  // NOLINT(*-exception-escape)
