// Decides whether a process's end is worth a report. The daemon and `explain` must agree on it.
#pragma once

#include <array>
#include <csignal>
#include <string>

#include "proto/sources.h"
#include "trace/model/metadata.h"

namespace tracerd::analysis {

struct LastState {
  bool has_stepped = false;
  bool was_in_span = false;  // one was open, or an exception had just ended it
  bool has_exception = false;
  // Of a traced process of the same rank, so not a launcher's.
  bool is_child = false;

  // Such as a DataLoader worker.
  bool IsHelper() const { return is_child && !has_stepped; }
};

inline bool DiedAbnormally(const model::Process& process, const LastState& state) {
  if (!process.is_gone) return false;
  if (const std::optional<int32_t> signal = process.exit_signal) {
    // A server that has answered every request may end by the signal that asked it to.
    const bool trains = !process.step_rule.empty() &&
                        process.step_rule != kStepRuleNames[static_cast<size_t>(StepRule::kModule)];
    if (process.is_server && process.open_requests == 0 && !trains &&
        (*signal == SIGTERM || *signal == SIGINT)) {
      return false;
    }
    // These signals tell children to go. If a helper is missed, its parent dies or hangs.
    const bool is_dismissal = *signal == SIGTERM || *signal == SIGINT || *signal == SIGPIPE ||
                              (*signal == SIGKILL && !state.has_stepped);
    return !state.is_child || !is_dismissal;
  }
  // Any script can fail, and forked workers always end with _exit.
  const bool has_failed = process.exit_code.value_or(0) != 0;
  if (state.IsHelper()) return has_failed && state.was_in_span;
  const bool was_at_work = state.has_stepped || state.was_in_span || process.open_requests != 0;
  if (has_failed) return was_at_work || state.has_exception;
  if (process.called_exit) return false;
  return process.exit_code || state.is_child ? state.was_in_span : was_at_work;
}

inline std::string SignalName(int signal) {
  // From 1, as x86-64 and aarch64 number them. sigabbrev_np would need glibc 2.32.
  static constexpr std::array kNames = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"};
  if (signal < 1 || signal > std::ssize(kNames)) return "signal " + std::to_string(signal);
  return std::string("SIG") + kNames[signal - 1];
}

// Such as "by SIGKILL".
inline std::string HowItEnded(const model::Process& process) {
  if (process.exit_signal) return "by " + SignalName(*process.exit_signal);
  if (!process.exit_code) return "with no clean exit";
  return (process.called_exit ? "with exit code " : "by _exit, with code ") +
         std::to_string(*process.exit_code);
}

// Such as "rank 2 (pid 4121)".
inline std::string WhoItIs(const model::Process& process) {
  const std::string pid = std::to_string(process.pid);
  if (process.rank && process.pid == 0) return "rank " + std::to_string(*process.rank);
  return process.rank ? "rank " + std::to_string(*process.rank) + " (pid " + pid + ")"
                      : "process " + pid;
}

}  // namespace tracerd::analysis
