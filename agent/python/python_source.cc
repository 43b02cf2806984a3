#include "agent/python/python_source.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "agent/core/agent.h"
#include "agent/core/switches.h"
#include "agent/core/threads.h"
#include "agent/python/call_events.h"
#include "agent/python/call_hooks.h"
#include "agent/python/interpreter.h"
#include "agent/python/known_code.h"
#include "agent/python/module_hook.h"
#include "agent/python/serving/await_stacks.h"
#include "agent/python/stack_walker.h"

namespace tracerd::agent::python {
namespace {

constexpr const char* kWaiting =
    "the interpreter was busy in one call, and did not let tracing begin";

class PythonSource final : public Source {
 public:
  void Apply(SourceSet wanted) override {
    RecordModuleCalls((wanted & kSourceModules) != 0);
    const bool is_wanted = (wanted & kSourcePython) != 0;
    // While it is on, each change may be a new capture, which needs the waiting threads' frames.
    if (!is_wanted_.exchange(is_wanted) && !is_wanted) return;
    AskHelper();
  }

  void Settle() override {
    if (is_task_list_wanted) AskHelper();
    AfterStep();
    if (!WaitUntil([&] { return done_ == asked_ || is_stopped_; }) && is_wanted_ && !is_tracing_) {
      Note(kSourcePython, kWaiting);
    }
  }

  void AfterStep() override {
    if (!is_stopped_ && HoldsMainGil()) Switch();
  }

  void AfterForkInChild() override { has_helper_ = false; }

  void Stop() {
    is_stopped_ = true;
    ++asked_;
    Switch();
    if (!has_helper_) return;
    // A thread that waits for the GIL during finalization is killed, or hangs.
    void* thread = api.pause_thread();
    WaitUntil([&] { return !has_helper_; });
    api.resume_thread(thread);
  }

 private:
  template <typename Condition>
  static bool WaitUntil(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return condition();
  }

  static void RunHelper();

  void AskHelper() {
    ++asked_;
    if (has_helper_.exchange(true)) return;
    if (is_stopped_ || !StartThread("tracerd-python", RunHelper)) has_helper_ = false;
  }

  // With the GIL.
  void Switch() {
    const uint64_t asked = asked_;
    if (done_ == asked) return;
    if (is_wanted_ && !is_stopped_) {
      const char* failure = InstallCallHooks();
      Note(kSourcePython, failure);
      SwitchSources(kSourcePython, failure == nullptr);
      is_tracing_ = true;
      OnTracingStarted();
    } else if (is_tracing_.exchange(false)) {
      SwitchSources(kSourcePython, false);
      if (const char* trouble = RemoveCallHooks()) Note(kSourcePython, trouble);
    }
    if (is_task_list_wanted.exchange(false) && !is_stopped_) PublishTasks();
    done_ = asked;
  }

  std::atomic<bool> is_wanted_ = false;
  std::atomic<bool> is_tracing_ = false;
  std::atomic<bool> is_stopped_ = false;
  std::atomic<bool> has_helper_ = false;
  std::atomic<uint64_t> asked_ = 0;
  std::atomic<uint64_t> done_ = 0;
};

constinit PythonSource source;

void PythonSource::RunHelper() {
  do {
    // Once a forked child's last Python thread has ended, asking for the GIL aborts the process.
    if (!source.is_stopped_ && api.first_thread(api.main_interpreter()) == nullptr) {
      source.is_stopped_ = true;
    }
    if (source.done_ != source.asked_ && !source.is_stopped_) {
      const int state = api.take_gil();
      source.Switch();
      api.return_gil(state);
    }
    source.has_helper_ = false;
  } while (source.done_ != source.asked_ && !source.is_stopped_ &&
           !source.has_helper_.exchange(true));
}

}  // namespace

bool StartPythonSources(int python_minor) {
  if (!FindInterpreter(python_minor)) return false;
  PublishInterpreter(python_minor, api.runtime);
  WatchCodeObjects();
  StartStackWalker();
  SwitchSources(kSourceStacks, true);
  AddSource(&source);
  return true;
}

void StopPythonSources() {
  StopStackWalker();
  source.Stop();
}

}  // namespace tracerd::agent::python
