// Passes the signals that `tracectl run` gets on to its job, each exactly once.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>

#include "base/file.h"

namespace tracerd::launch {

class SignalRelay {
 public:
  // Blocks the signals. Make it before any thread starts.
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay() { EndSentinel(); }

  // Returns waitpid's status. `on_signal` hears of each signal, whoever gave it to the job.
  int ForwardUntilExit(pid_t job, const std::function<void(int)>& on_signal);
  // While there is no job: a pending request to end, or 0.
  static int TakeRequestToEnd();

 private:
  void StartSentinel();
  void EndSentinel();
  bool SentinelGot(int signal) const;
  void Forward(const siginfo_t& info, pid_t job);

  sigset_t relayed_{};
  // A terminal, `killpg` or a scheduler signals the job as well as us, and many jobs take a second
  // signal to mean "abort the checkpoint". To tell, an idle child sits in our process group with
  // the signals blocked: what is pending there was not sent to us alone.
  pid_t sentinel_ = 0;
  UniqueFd sentinel_input_;
};

// Ends this process as that signal would, without a core dump.
void DieOf(int signal);

}  // namespace tracerd::launch
