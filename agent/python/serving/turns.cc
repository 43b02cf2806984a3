#include "agent/python/serving/turns.h"

#include <pthread.h>

#include <cstring>

#include "agent/core/events.h"
#include "agent/python/interpreter.h"
#include "agent/python/serving/await_stacks.h"

namespace tracerd::agent::python {
namespace {

// Turns that are closer than this are one stretch, in which the loop read no socket in peace.
constexpr int64_t kShortestRest = 500'000;
constexpr int64_t kLongStretch = 5'000'000;
constexpr int64_t kLately = 20'000'000;

struct ThreadTurns {
  uint64_t task = 0;
  uint8_t flags = 0;
  // A task that was already running when its loop was first followed. The reference is ours.
  void* adopted = nullptr;
  int64_t busy_from = 0;
  int64_t busy_until = 0;
  int64_t last_long_stretch = 0;  // its end
};
TRACERD_THREAD_LOCAL ThreadTurns turns;

void* request_variable = nullptr;
void* self_name = nullptr;

bool IsRecording() { return (ActiveSources() & kSourceSpans) != 0; }

uint64_t CurrentRequest() {
  void* key = nullptr;
  if (api.get_variable(request_variable, nullptr, &key) != 0) api.clear_error();
  return key != nullptr ? api.to_unsigned(Owned(key).get()) : 0;
}

void Begin(abi::TurnRecord turn, uint8_t flags) {
  turns.task = turn.task;
  turns.flags = flags;
  constexpr uint32_t kWords = 1 + abi::WordsFor(sizeof(turn));
  this_thread_ring.Write(kWords, IfDropped::kCounted, [&](abi::Word* record) {
    turn.stamp = Stamp();
    record[0] = abi::PackHead(abi::RecordType::kTurn, kWords, flags);
    std::memcpy(record + 1, &turn, sizeof(turn));
  });
}

void End(uint64_t stamp, TaskState state) {
  turns.task = 0;
  this_thread_ring.Write(3, IfDropped::kNotCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kTurnEnd, 3, state.has_ended ? abi::kTurnIsLast : 0,
                              state.error);
    record[1] = stamp;
    record[2] = state.stack;
  });
}

// Looking at a task calls into Python, which must not see the error that is passing through.
class ErrorKeeper {
 public:
  ErrorKeeper() { api.take_error(&type_, &value_, &traceback_); }
  ErrorKeeper(const ErrorKeeper&) = delete;
  ErrorKeeper& operator=(const ErrorKeeper&) = delete;
  ~ErrorKeeper() {
    if (MayCleanUp()) api.restore_error(type_, value_, traceback_);
  }

 private:
  void* type_ = nullptr;
  void* value_ = nullptr;
  void* traceback_ = nullptr;
};

void EndTurnOf(void* task) {
  const uint64_t stamp = Stamp();
  End(stamp, LookAtTask(task));
}

void* EndAdoptedTurn(void* /*self*/ = nullptr, void* const* /*arguments*/ = nullptr,
                     ssize_t /*count*/ = 0) {
  if (turns.adopted != nullptr) EndTurnOf(Owned(std::exchange(turns.adopted, nullptr)).get());
  return NewNone();
}

uint64_t NumberAt(void* tuple, ssize_t index) {
  return api.to_unsigned(api.tuple_item(tuple, index));
}

// `self` is (callback, ready, waker). It is bound to the task, by which asyncio's warnings name it.
void* RunStep(void* self, void* task_and_arguments, void* keywords) {
  void* callback = api.tuple_item(self, 0);
  void* task = api.tuple_item(task_and_arguments, 0);
  if (task == nullptr) return nullptr;
  void* arguments = api.copy_tuple(task_and_arguments, 1, api.tuple_size(task_and_arguments));
  if (arguments == nullptr) return nullptr;
  const Owned owner(arguments);
  if (turns.adopted != nullptr) api.drop_reference(EndAdoptedTurn());
  if (!IsRecording()) return api.call(callback, arguments, keywords);
  const ThreadTurns outer = turns;  // a pool's job may run a loop of its own
  const int64_t began = abi::ReadClockNs(CLOCK_MONOTONIC);
  if (began - turns.busy_until > kShortestRest) turns.busy_from = began;
  Begin(
      {0, reinterpret_cast<uint64_t>(task), CurrentRequest(), NumberAt(self, 1), NumberAt(self, 2)},
      0);
  void* result = api.call(callback, arguments, keywords);
  const ErrorKeeper keeper;
  EndTurnOf(task);
  turns.busy_until = abi::ReadClockNs(CLOCK_MONOTONIC);
  if (turns.busy_until - turns.busy_from >= kLongStretch)
    turns.last_long_stretch = turns.busy_until;
  if (outer.task != 0) Begin({0, outer.task, CurrentRequest(), Stamp(), 0}, outer.flags);
  return result;
}

// `self` is (the loop's own method, the classes of tasks).
void* CallSoon(void* self, void* arguments, void* keywords) {
  static MethodDefinition step("task_step", RunStep, MethodDefinition::kTakesTupleAndDict);
  void* original = api.tuple_item(self, 0);
  if (!IsRecording() || api.tuple_size(arguments) == 0)
    return api.call(original, arguments, keywords);
  void* callback = api.tuple_item(arguments, 0);
  const Owned task(api.attribute(callback, self_name));
  const int is_task = task ? api.is_instance(task.get(), api.tuple_item(self, 1)) : 0;
  if (is_task < 0) api.clear_error();
  if (is_task <= 0) return api.call(original, arguments, keywords);
  const Owned facts(api.build("(OKK)", callback, Stamp(), turns.task));
  const Owned function(facts ? api.make_function(&step, facts.get(), nullptr) : nullptr);
  const Owned first(function ? api.build("(N)", api.make_method(function.get(), task.get()))
                             : nullptr);
  const Owned rest(api.copy_tuple(arguments, 1, api.tuple_size(arguments)));
  const Owned all(first && rest ? api.join(first.get(), rest.get()) : nullptr);
  return api.call(original, all ? all.get() : arguments, keywords);
}

// `self` is (function, the request's key, ready, waker).
void* RunJob(void* self, void* arguments, void* keywords) {
  void* function = api.tuple_item(self, 0);
  if (!IsRecording() || turns.task != 0) return api.call(function, arguments, keywords);
  const Owned token(api.set_variable(request_variable, api.tuple_item(self, 1)));
  Begin({0, reinterpret_cast<uint64_t>(self), NumberAt(self, 1), NumberAt(self, 2),
         NumberAt(self, 3)},
        abi::kTurnInPool);
  void* result = api.call(function, arguments, keywords);
  const ErrorKeeper keeper;
  End(Stamp(), {.has_ended = true});
  if (token && api.reset_variable(request_variable, token.get()) != 0) api.clear_error();
  return result;
}

void* FollowCallSoon(void* /*self*/, void* method_and_classes) {
  static MethodDefinition definition("call_soon", CallSoon, MethodDefinition::kTakesTupleAndDict);
  return api.make_function(&definition, method_and_classes, nullptr);
}

void* FollowJob(void* /*self*/, void* function) {
  static MethodDefinition definition("pool_job", RunJob, MethodDefinition::kTakesTupleAndDict);
  const Owned facts(api.build("(OKKK)", function, CurrentRequest(), Stamp(), turns.task));
  return facts ? api.make_function(&definition, facts.get(), nullptr) : NewNone();
}

void* Adopt(void* /*self*/, void* task) {
  if (task == turns.adopted) return api.from_unsigned(0);
  api.drop_reference(EndAdoptedTurn());
  api.add_reference(turns.adopted = task);
  Begin({0, reinterpret_cast<uint64_t>(task), CurrentRequest(), Stamp(), 0}, 0);
  return api.from_unsigned(1);
}

void* IsInStep(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  return api.from_unsigned(turns.task != 0 && turns.flags == 0 && turns.adopted == nullptr ? 1 : 0);
}

void* AreTurnsWanted(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  return api.from_unsigned(IsRecording() ? 1 : 0);
}

}  // namespace

void* MakeTurnFunctions(void* variable) {
  using Definition = MethodDefinition;
  static std::array definitions = {
      Definition("follow_call_soon", FollowCallSoon, Definition::kTakesOne),
      Definition("follow_job", FollowJob, Definition::kTakesOne),
      Definition("adopt", Adopt, Definition::kTakesOne),
      Definition("end_adopted_turn", EndAdoptedTurn, Definition::kTakesArray),
      Definition("is_in_step", IsInStep, Definition::kTakesArray),
      Definition("is_recording", AreTurnsWanted, Definition::kTakesArray),
  };
  api.add_reference(request_variable = variable);
  // A forked child does not go on with its parent's turn.
  pthread_atfork(nullptr, nullptr, [] { turns = {}; });
  self_name = api.intern_text("__self__");
  return MakeFunctions(definitions);
}

bool WasLoopBusy() { return abi::ReadClockNs(CLOCK_MONOTONIC) - turns.last_long_stretch < kLately; }

}  // namespace tracerd::agent::python
