#include "client/attach/loader.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <list>
#include <set>
#include <thread>

#include "client/attach/job_adapter.h"
#include "client/attach/remote_exec.h"
#include "client/attach/thread_starter.h"
#include "probes/proc_files.h"

namespace tracerd::attach {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A waiting launcher, or a pool's idle worker, must not hold the others' recording up.
constexpr auto kPatienceWithTheIdle = 250ms;
// A thread that was asked to run the script may have gone to sleep first.
constexpr auto kAskAnotherAfter = 300ms;
// It may have to wait for the job's own import of torch.
constexpr auto kLongestLoad = 60s;
// The main thread may still be on its way into the call in which it would sleep through a signal.
constexpr int kWakings = 6;
constexpr size_t kLongestAnswer = 1024;

// One process on its way.
class Load {
 public:
  Load(const Target& target, Script script)
      : target_(target),
        script_(std::move(script)),
        symbols_(target.sampled),
        finder_(target, symbols_, HasRemoteExec(target)),
        starter_(ThreadStarter::Prepare(target, symbols_, script_.opener)),
        memory_(open(target.ProcPath("mem").c_str(), O_RDWR | O_CLOEXEC)) {}

  absl::Status Prepare() {
    if (!memory_.valid()) return absl::PermissionDeniedError("its memory cannot be written to");
    if (!HasRemoteExec(target_)) return starter_.status();
    ASSIGN_OR_RETURN(remote_, RemoteExec::Prepare(target_, script_.starter));
    return absl::OkStatus();
  }

  // Once it is over: why it failed, or nothing.
  std::optional<std::string> Advance() {
    if (!target_.sampled.HasItsMemory()) return "it exited or called exec";
    const std::string answer = ReadAt(script_.answer.get(), 0, kLongestAnswer);
    has_begun_ = !answer.empty();
    if (const size_t end = answer.find('\n'); end != std::string::npos) {
      // The loader's thread takes the GIL a few more times on its way out.
      if (!HasLoaderEnded(answer)) return std::nullopt;
      finder_.WakeMainThread();
      if (++wakings_ < kWakings) return std::nullopt;
      const size_t start = answer.find_first_not_of("0123456789.");
      return answer.substr(start, end - start);
    }
    if (has_begun_ || Clock::now() < next_try_) return std::nullopt;
    const absl::StatusOr<std::optional<SafePoint>> point = finder_.Try();
    if (!point.ok()) return MessageOf(point.status());
    if (point->has_value()) Start(**point);
    return std::nullopt;
  }

  std::string WhyNotYet() const {
    if (has_begun_) return "it is in the middle of an import";
    return "no safe point came: " +
           (starts_ != 0 ? "it ran no more Python, and may be hung" : finder_.WhyNone());
  }

  int32_t pid() const { return target_.pid; }
  const Script& script() const { return script_; }
  bool has_begun() const { return has_begun_; }
  bool is_alive() const { return starts_ != 0 || finder_.has_seen_life(); }
  bool AwaitsWork() const { return finder_.AwaitsWork(); }
  // Whether it has yet to open the script for some start.
  bool MayStillRun(bool has_answered) const { return starts_ > (has_answered ? 1 : 0); }

 private:
  bool HasLoaderEnded(const std::string& answer) const {
    return !probes::proc::ListThreads(target_.pid).contains(std::atoi(answer.c_str()));
  }

  void Start(const SafePoint& point) {
    // Our descriptor of its memory must be of the program whose symbols we read.
    if (!target_.sampled.HasItsMemory()) return;
    if (remote_ && !point.is_waiting) {
      if (!remote_->Start(memory_.get(), point)) return;
      next_try_ = Clock::now() + kAskAnotherAfter;
    } else {
      if (!starter_.ok() || !starter_->Start(memory_.get(), point)) return;
      next_try_ = Clock::time_point::max();
    }
    ++starts_;
  }

  const Target& target_;
  Script script_;
  probes::NativeReader symbols_;
  SafePointFinder finder_;
  absl::StatusOr<ThreadStarter> starter_;
  std::optional<RemoteExec> remote_;
  UniqueFd memory_;
  Clock::time_point next_try_;
  int starts_ = 0;
  int wakings_ = 0;
  bool has_begun_ = false;
};

void AddAncestors(int64_t pid, std::set<int64_t>& all) {
  while (pid > 0 && all.insert(pid).second) pid = probes::proc::ParentOf(pid);
}

Clock::duration LimitOf(const Load& load, const std::set<int64_t>& launchers,
                        Clock::duration patience) {
  if (load.has_begun()) return kLongestLoad;
  const bool is_idle = !load.is_alive() && !launchers.empty() &&
                       (launchers.contains(load.pid()) || load.AwaitsWork());
  return is_idle ? kPatienceWithTheIdle : patience;
}

absl::Status AddLoad(const Target& target, Staging& staging,
                     std::map<std::pair<uid_t, std::string>, std::string>& adapters,
                     std::list<Load>& loads) {
  ASSIGN_OR_RETURN(const std::string prefix, staging.PrefixFor(target));
  const std::string root = TorchRootOf(target);
  const auto [adapter, is_new] = adapters.try_emplace({target.uid, root});
  if (is_new && !root.empty()) adapter->second = PrepareAdapter(target, prefix);
  ASSIGN_OR_RETURN(Script script, staging.WriteScript(target, adapter->second));
  absl::Status status = loads.emplace_back(target, std::move(script)).Prepare();
  if (!status.ok()) loads.pop_back();
  return status;
}

}  // namespace

std::map<int32_t, std::string> LoadAgents(std::span<const Target* const> targets, Staging& staging,
                                          std::chrono::microseconds patience,
                                          const std::function<bool()>& is_cancelled) {
  std::map<int32_t, std::string> failures;
  std::map<std::pair<uid_t, std::string>, std::string> adapters;
  std::list<Load> loads;
  for (const Target* target : targets) {
    const absl::Status status = AddLoad(*target, staging, adapters, loads);
    if (!status.ok()) failures[target->pid] = MessageOf(status);
  }
  std::set<int64_t> launchers;  // the ancestors of those that have the agent
  for (const Clock::time_point began = Clock::now(); !loads.empty();) {
    const Clock::duration waited = is_cancelled() ? Clock::duration::max() : Clock::now() - began;
    loads.remove_if([&](Load& load) {
      const std::optional<std::string> outcome = load.Advance();
      if (!outcome && waited < LimitOf(load, launchers, patience)) return false;
      if (load.MayStillRun(outcome.has_value())) staging.Abandon(load.script());
      const std::string reason = outcome ? *outcome : load.WhyNotYet();
      if (!reason.empty()) failures[load.pid()] = reason;
      if (reason.empty()) AddAncestors(load.pid(), launchers);
      return true;
    });
    std::this_thread::sleep_for(waited < 200ms ? 1ms : 5ms);
  }
  return failures;
}

}  // namespace tracerd::attach
