// Puts a span with its name, group, size and sequence number around each collective, of any
// backend.
//
// A RecordFunction callback could read those only by making torch box the inputs of every op. So
// this is a kernel for each c10d op, at a dispatch key that all calls pass and that c10d leaves
// free.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cstring>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "agent/torch/core.h"
#include "agent/torch/lent_callback.h"

namespace tracerd::agent {

class CollectiveSpan {
 public:
  static void Install() {
    auto* library = new torch::Library(torch::Library::IMPL, "c10d",
                                       c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = name.name.starts_with("c10d::") ? dispatcher.findSchema(name) : std::nullopt;
      if (op && name.overload_name.empty() && ReturnsWork(op->schema()) &&
          !op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) {
        library->impl(name.name.c_str(), torch::CppFunction::makeFromBoxedFunction<Call>());
      }
    }
  }

  CollectiveSpan(const CollectiveSpan&) = delete;
  CollectiveSpan& operator=(const CollectiveSpan&) = delete;

 private:
  static bool ReturnsWork(const c10::FunctionSchema& schema) {
    return !schema.returns().empty() &&
           schema.returns().back().type()->str().ends_with("c10d.Work");
  }

  static void Call(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
    const CollectiveSpan span(op.schema(), *stack);
    // A backend begins spans of its own.
    LentCallback::NoteOtherSpans();
    const LentCallback lent;
    PassOn(op, keys, stack);
  }

  CollectiveSpan(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
    if (!IsRecording(kSourceSpans | kWatchSteps)) return;
    std::string name = schema.name().substr(std::strlen("c10d::"));
    if (name.ends_with('_')) name.pop_back();
    abi::Collective facts{.input_elements = 0,
                          .output_elements = 0,
                          .sequence = -1,
                          .name = core.intern(name.c_str()),
                          .group = 0,
                          .backend = 0,
                          .type = 0,
                          .rank = -1,
                          .group_size = -1};
    try {
      const bool is_between_two = name == "send" || name.starts_with("recv");
      Describe(schema, torch::jit::last(stack, schema.arguments().size()), !is_between_two, facts);
    } catch (const std::exception&) {
      // Not every backend has a name for its group, or counts its collectives.
    }
    std::array<abi::Word, abi::WordsFor(sizeof(facts))> words{};
    std::memcpy(words.data(), &facts, sizeof(facts));
    core.begin({core.intern(("collective: " + name).c_str()), 0,
                key_ = reinterpret_cast<uint64_t>(this), 0, words.data(), words.size(),
                abi::kBeginCollective, kUserScope, false});
  }

  ~CollectiveSpan() {
    if (key_ != 0) core.end(key_, 0, kUserScope);
  }

  static void Describe(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values,
                       bool has_sequence, abi::Collective& facts) {
    std::optional<at::Tensor> first;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& argument = schema.arguments()[i].name();
      if (argument == "process_group") {
        if (first) facts.type = core.intern(c10::toString(first->scalar_type()));
        return DescribeGroup(*values[i].toCustomClass<c10d::ProcessGroup>(), first, has_sequence,
                             facts);
      }
      const int64_t elements = CountElements(values[i], first);
      if (!argument.starts_with("output")) facts.input_elements += elements;
      if (!argument.starts_with("input")) facts.output_elements += elements;
    }
  }

  static void DescribeGroup(c10d::ProcessGroup& group, const std::optional<at::Tensor>& tensor,
                            bool has_sequence, abi::Collective& facts) {
    facts.rank = group.getRank();
    facts.group_size = group.getSize();
    facts.group = core.intern(group.getGroupName().c_str());
    if (!tensor) return;
    const auto backend = group.getBackend(tensor->device().type());
    facts.backend = core.intern(backend->getBackendName().c_str());
    if (has_sequence)
      facts.sequence = static_cast<int64_t>(backend->getSequenceNumberForGroup()) + 1;
  }

  // NOLINTNEXTLINE(misc-no-recursion): the schemas nest lists two deep
  static int64_t CountElements(const c10::IValue& value, std::optional<at::Tensor>& first) {
    if (value.isTensor() && value.toTensor().defined()) {
      if (!first) first = value.toTensor();
      return value.toTensor().numel();
    }
    int64_t elements = 0;
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) elements += CountElements(item, first);
    }
    return elements;
  }

  uint64_t key_ = 0;
};

}  // namespace tracerd::agent
