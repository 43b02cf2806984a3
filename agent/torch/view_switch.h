// Hides the ops of proto/views.h from RecordFunction, so that they skip the dispatcher's slow path.
//
// torch takes that path only if a private byte of the op's OperatorEntry is set. The byte is one
// for all threads and all observers, so it is cleared only while nobody can want the op:
//
// - Every capture of ops skips views, and no other observer is known.
// - A view that has a gradient gives its backward op a line. It is hidden only during an op that
//   builds no graph, while no other thread builds one. In a process that has never built one, it
//   stays hidden between ops too.
//
// The daemon drops whatever is not hidden, so showing is always safe.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>

#include "proto/views.h"

namespace tracerd::agent {

// A lock that a forked child can take back from a thread that it has not inherited.
class SpinLock {
 public:
  bool try_lock() { return !is_held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    while (!try_lock()) std::this_thread::yield();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

class ViewSwitch {
 public:
  using IsOurs = bool (*)(at::RecordFunctionCallback::StartCallback);

  explicit constexpr ViewSwitch(IsOurs is_ours) : is_ours_(is_ours) {}

  // Hiding begins with the next op, whose thread can tell whether another observer is there.
  void SetWanted(bool is_wanted) {
    const std::lock_guard held(lock_);
    is_wanted_ = is_wanted && HasKnownLayout();
    Restart();
  }

  // torch.profiler says so before it starts, as its first op may be a view.
  void SetProfiled(bool is_profiled) {
    const std::lock_guard held(lock_);
    is_profiled_ = is_profiled;
    Restart();
  }

  // The parent may have been in the middle of a switch.
  void AfterForkInChild() {
    if (!lock_.try_lock() && layout_ == Layout::kKnown) level_ = Level::kAll;
    lock_.unlock();
    builder_ = 0;
    SetWanted(false);
  }

  void OnStart(const at::RecordFunction& function) {
    if (!is_on_.load(std::memory_order_relaxed)) return;
    // Only an op shows who observes ops. A backward op runs inside one.
    const at::RecordScope scope = function.scope();
    if (scope == at::RecordScope::FUNCTION) {
      if (!HasOnlyOurs(function)) return GiveUp();
    } else if (scope != at::RecordScope::BACKWARD_FUNCTION) {
      if (c10::GradMode::is_enabled()) ShowGradientViews();
      return;
    }
    if (c10::GradMode::is_enabled()) return StartWithGradients(function);
    if (hiding_op == nullptr) StartWithoutGradients(function);
  }

  void OnEnd(const at::RecordFunction& function) {
    // A thread's first node exists only after its op, and the next op may be a view.
    if (is_on_.load(std::memory_order_relaxed) && function.seqNr() == 0)
      NoteIfBuilder(function.threadId());
    if (hiding_op != &function) return;
    hiding_op = nullptr;
    if (builder_.load(std::memory_order_relaxed) != 0) ShowGradientViews();
  }

 private:
  enum class Layout : uint8_t { kUnchecked, kKnown, kUnknown };
  // Which ops are hidden.
  enum class Level : uint8_t { kNone, kWithoutGradient, kAll };

  static constexpr uint64_t kSeveralThreads = UINT64_MAX;

  // By Level: how many of kViewOps it hides.
  static constexpr std::array<size_t, 3> kHidden = {
      0, std::ranges::count(kViewOps, false, &ViewOp::has_gradient), kViewOps.size()};
  static_assert(std::ranges::is_sorted(kViewOps, {}, &ViewOp::has_gradient));

  // An entry begins with its name, and ends with the byte. Null if there is no such op.
  static uint8_t* FindByte(const char* name, const char* overload) {
    using Entry = c10::impl::OperatorEntry;
    const auto op = c10::Dispatcher::singleton().findOp({name, overload});
    if (!op) return nullptr;
    auto* start = const_cast<c10::OperatorName*>(&op->operator_name());
    if (&reinterpret_cast<Entry*>(start)->operator_name() != start) return nullptr;
    return reinterpret_cast<uint8_t*>(start) + sizeof(Entry) - alignof(Entry);
  }

  // The byte must be set for each view, and clear for the ops that torch itself never observes.
  bool HasKnownLayout() {
    if (layout_ != Layout::kUnchecked) return layout_ == Layout::kKnown;
    layout_ = Layout::kUnknown;
    for (size_t i = 0; i < kViewOps.size(); ++i) {
      bytes_[i] = FindByte(kViewOps[i].name, kViewOps[i].overload);
      if (bytes_[i] == nullptr || *bytes_[i] != 1) return false;
    }
    for (const char* name : {"aten::is_leaf", "aten::output_nr", "aten::_version"}) {
      const uint8_t* byte = FindByte(name, "");
      if (byte == nullptr || *byte != 0) return false;
    }
    layout_ = Layout::kKnown;
    return true;
  }

  void Restart() {
    is_on_ = is_wanted_ && !is_profiled_;
    SetLevel(Level::kNone);
  }

  // With the lock.
  void SetLevel(Level level) {
    const size_t before = kHidden[static_cast<size_t>(level_.load(std::memory_order_relaxed))];
    const size_t after = kHidden[static_cast<size_t>(level)];
    const uint8_t is_observed = after < before ? 1 : 0;
    for (uint8_t* byte : std::span(bytes_.data() + std::min(before, after),
                                   bytes_.data() + std::max(before, after)))
      std::atomic_ref(*byte).store(is_observed, std::memory_order_relaxed);
    level_.store(level, std::memory_order_relaxed);
  }

  // An op begins with the callbacks that it runs. Asking torch for them would copy them.
  bool HasOnlyOurs(const at::RecordFunction& function) const {
    const auto& step = *reinterpret_cast<const at::StepCallbacks*>(
        reinterpret_cast<const char*>(&function) + sizeof(void*));
    return step.thread_id_ == function.threadId() && step.scope_ == function.scope() &&
           std::ranges::all_of(step.callbacks_, is_ours_, &at::StepCallbacks::StartEndPair::start_);
  }

  // Until the captures change, or a profiler stops.
  void GiveUp() {
    const std::lock_guard held(lock_);
    is_on_ = false;
    SetLevel(Level::kNone);
  }

  void Hide(Level level, uint64_t builder = 0) {
    if (level_.load(std::memory_order_relaxed) >= level) return;
    const std::unique_lock held(lock_, std::try_to_lock);
    if (held && is_on_ && (level != Level::kAll || builder_ == builder)) SetLevel(level);
  }

  void ShowGradientViews() {
    if (level_.load(std::memory_order_relaxed) != Level::kAll) return;
    const std::lock_guard held(lock_);
    if (level_ == Level::kAll) SetLevel(Level::kWithoutGradient);
  }

  void NoteIfBuilder(uint64_t thread) {
    const uint64_t known = builder_.load(std::memory_order_relaxed);
    if (known == thread || known == kSeveralThreads || at::sequence_number::peek() == 0) return;
    const std::lock_guard held(lock_);
    builder_ = builder_ == 0 ? thread : kSeveralThreads;
    if (level_ == Level::kAll) SetLevel(Level::kWithoutGradient);
  }

  void StartWithGradients(const at::RecordFunction& function) {
    NoteIfBuilder(function.threadId());
    ShowGradientViews();
    Hide(Level::kWithoutGradient);
  }

  void StartWithoutGradients(const at::RecordFunction& function) {
    NoteIfBuilder(function.threadId());
    // On a GPU, backward has a thread of its own, for which the builder waits.
    const bool is_backward = function.scope() == at::RecordScope::BACKWARD_FUNCTION;
    const uint64_t builder = builder_.load(std::memory_order_relaxed);
    const bool hides_all = (builder == 0 || builder == (is_backward ? function.forwardThreadId()
                                                                    : function.threadId())) &&
                           IsTorchsOwn(function.name(), is_backward) && !function.isAsync();
    if (hides_all) hiding_op = &function;
    Hide(hides_all ? Level::kAll : Level::kWithoutGradient, builder);
  }

  // Other ops run the job's code, which may turn gradients on. torch numbers its backward ops.
  static bool IsTorchsOwn(const char* name, bool is_backward) {
    if (!is_backward) return std::strncmp(name, "aten::", 6) == 0;
    const std::string_view text = name;
    return !text.empty() && text.back() >= '0' && text.back() <= '9';
  }

  // The thread's outermost op that hides views with a gradient.
  [[gnu::tls_model(
      "initial-exec")]] static constinit inline thread_local const at::RecordFunction* hiding_op =
      nullptr;

  const IsOurs is_ours_;
  std::atomic<bool> is_on_ = false;
  std::atomic<Level> level_ = Level::kNone;
  // The one thread that has built a graph, as torch numbers them, or 0.
  std::atomic<uint64_t> builder_ = 0;
  SpinLock lock_;
  Layout layout_ = Layout::kUnchecked;
  bool is_wanted_ = false;
  bool is_profiled_ = true;  // until the package says that it watches torch.profiler
  std::array<uint8_t*, kViewOps.size()> bytes_{};
};

}  // namespace tracerd::agent
