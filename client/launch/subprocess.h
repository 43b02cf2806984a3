#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace tracerd::launch {

struct Pipe {
  UniqueFd read;
  UniqueFd write;
};

absl::StatusOr<Pipe> MakePipe();

struct SpawnOptions {
  std::vector<std::string> command;
  // On top of our own.
  std::map<std::string, std::string> environment;
  // -1 inherits ours.
  int input = -1;
  int output = -1;
  // Out of reach of the terminal's signals.
  bool in_new_session = false;
  bool keeps_blocked_signals = false;
};

// NotFound if the program, or its interpreter, does not exist.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

// Returns waitpid's status.
int WaitFor(pid_t child);

// As a shell would find it.
std::optional<std::filesystem::path> FindProgram(const std::string& name);

// The directory that holds bin/tracectl.
std::filesystem::path InstallPrefix();

}  // namespace tracerd::launch
