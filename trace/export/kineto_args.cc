#include "trace/export/kineto_args.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "trace/model/origin_text.h"

namespace tracerd::exporter::kineto {

using model::Key;

ArgsWriter::ArgsWriter(store::Trace& trace, correlate::Correlator& correlator)
    : trace_(trace),
      correlator_(correlator),
      nodes_(model::NearestFrames(trace.frames(), model::FrameRole::kNode)) {}

void ArgsWriter::BeginBlock(const model::EventBlock& block) {
  block_ = &block;
  nesting_ = analysis::MeasureNesting(block, model::SetOf(model::EventKind::kOp));
  open_calls_.clear();
}

model::Args ArgsWriter::Write(size_t row, const model::Link& link, uint64_t correlation) {
  const model::Event& event = block_->events[row];
  while (!open_calls_.empty() && open_calls_.back()->end < event.start) open_calls_.pop_back();
  stored_ = model::Args(block_->args[event.args]);
  args_.Clear();
  args_.AddAll(stored_);
  AddValue(event, correlation);
  // An imported event still has these among its own arguments.
  if (!trace_.info().imported) {
    AddRecorded(event, link);
    const int32_t outer = nesting_[row].op;
    if (event.kind == model::EventKind::kOp ||
        (event.stack != 0 && !model::IsPythonCall(event.kind))) {
      AddStack(event, outer >= 0 ? &block_->events[outer] : nullptr);
    }
  }
  if (model::IsPythonCall(event.kind)) {
    open_calls_.push_back(&event);
  } else {
    AddOrigin(event);
  }
  return args_.args();
}

// A whole one is written without ".0".
void ArgsWriter::AddReal(Key key, double number) {
  if (std::abs(number) < 1e16 && number == std::floor(number)) {
    args_.Begin(key).PutNumber(fmt::to_string(number));
  } else {
    args_.Add(key, number);
  }
}

void ArgsWriter::AddText(Key key, std::string_view text) {
  if (!text.empty() && !stored_[key]) args_.Add(key, text);
}

void ArgsWriter::AddValue(const model::Event& event, uint64_t correlation) {
  if (event.kind == model::EventKind::kCounter) {
    AddReal(Key::kValue, std::bit_cast<double>(event.value));
  } else if (event.kind == model::EventKind::kStep) {
    args_.Add(Key::kValue, event.value);
  } else if (event.kind == model::EventKind::kSample) {
    args_.Add("samples", event.value);
    args_.Add("holds GIL", event.Has(model::Event::kHoldsGil));
  } else if (event.kind == model::EventKind::kMemory) {
    args_.Add(Key::kAddress, event.value);
    args_.Add(Key::kAllocationBytes, event.bytes());
    args_.Add(Key::kTotalAllocated, event.allocated());
  } else if (event.value != 0 && !model::IsPythonCall(event.kind) &&
             !event.Has(model::Event::kHasSequence | model::Event::kHasHandle)) {
    args_.Add(Key::kCorrelation, correlation);
  }
  if (event.Has(model::Event::kUnfinished)) args_.Add(Key::kUnfinished, true);
  if (event.Has(model::Event::kCut)) args_.Add(Key::kCut, true);
  if (event.Has(model::Event::kAsync)) args_.Add(Key::kAsync, true);
}

void ArgsWriter::AddRecorded(const model::Event& event, const model::Link& link) {
  if (model::IsPythonCall(event.kind)) return AddPythonCall(event);
  if (link.Has(model::Link::kHasOp)) args_.Add(Key::kExternalId, link.op_id);
  if (model::IsDeviceWork(event.kind) && event.kind != model::EventKind::kKernel &&
      event.end > event.start) {
    if (const std::optional<double> bytes = stored_[Key::kBytes].real())
      AddReal(Key::kBandwidth, *bytes / static_cast<double>(event.end - event.start));
  }
  if (event.kind == model::EventKind::kKernel &&
      trace_.MeaningOf(event).role == model::Role::kCollective) {
    AddGroup(event);
  }
  if (!model::IsHostSpan(event.kind)) return;
  args_.Add(Key::kExternalId, event.id);
  if (stored_[Key::kScope]) args_.Add(Key::kRecordFunctionId, event.id);
  if (event.Has(model::Event::kHasHandle)) args_.Add(Key::kDebugHandle, event.debug_handle());
  if (event.Has(model::Event::kHasSequence)) {
    args_.Add(Key::kAutogradSequence, abi::SequenceNumber(event.value));
    args_.Add(Key::kForwardThread,
              event.Has(model::Event::kBackward) ? abi::SequenceThread(event.value) : 0);
  }
}

// torch.profiler repeats a collective's group on its kernel, and Chakra's linker looks only there.
void ArgsWriter::AddGroup(const model::Event& kernel) {
  const uint32_t process = trace_.tracks()[block_->track].process;
  const auto [entry, is_new] = collectives_.try_emplace(process);
  analysis::Collectives& known = entry->second;
  if (is_new) known = analysis::IndexCollectives(trace_, correlator_, process);
  const auto at_once =
      std::ranges::equal_range(known.transfers, kernel.start, {}, &analysis::Transfer::start);
  const auto own = std::ranges::find(at_once, block_->track, &analysis::Transfer::track);
  if (own == at_once.end()) return;
  const analysis::Message& message = known.messages[own->message];
  AddText(Key::kGroupName, message.group);
  if (message.group_size && !stored_[Key::kGroupSize])
    args_.Add(Key::kGroupSize, *message.group_size);
}

void ArgsWriter::AddPythonCall(const model::Event& event) {
  args_.Add(Key::kPythonId, event.id);
  if (event.link != 0) args_.Add(Key::kPythonParentId, event.link);
  auto thread = std::find(python_threads_.begin(), python_threads_.end(), block_->track);
  if (thread == python_threads_.end()) thread = python_threads_.insert(thread, block_->track);
  args_.Add(Key::kPythonThread, thread - python_threads_.begin());
  if (event.stack != 0) {
    const model::Frame& caller = trace_.frames()[event.stack];
    AddText(Key::kCallFrom, fmt::format("{}:{}", trace_.strings()[caller.file], caller.line));
  }
  if (event.kind != model::EventKind::kModule) return;
  args_.Add(Key::kPythonModuleId, event.value);
  const model::Module& module = trace_.modules()[event.module];
  AddText(Key::kModel, trace_.strings()[module.model]);
  AddText(Key::kModulePath, trace_.strings()[module.path]);
}

void ArgsWriter::AddStack(const model::Event& op, const model::Event* outer) {
  std::string text;
  const auto out = std::back_inserter(text);
  if (op.stack == 0) {
    const auto is_function = [](const model::Event* call) {
      return call->kind == model::EventKind::kPython;
    };
    if (std::none_of(open_calls_.begin(), open_calls_.end(), is_function)) return;
    for (auto call = open_calls_.rbegin(); call != open_calls_.rend(); ++call) {
      fmt::format_to(out, "{}{}", text.empty() ? "" : ";", trace_.strings()[(*call)->name]);
    }
  } else if (outer == nullptr || outer->stack != op.stack) {
    for (model::FrameId id = op.stack; id != 0; id = trace_.frames()[id].caller) {
      const model::Frame& frame = trace_.frames()[id];
      if (frame.role == model::FrameRole::kNode) continue;
      fmt::format_to(out, "{}{}({}): {}", text.empty() ? "" : ";", trace_.strings()[frame.file],
                     frame.line, trace_.strings()[frame.function]);
    }
  }
  AddText(Key::kCallStack, text);
}

void ArgsWriter::AddOrigin(const model::Event& event) {
  const model::Frame& node = trace_.frames()[nodes_[event.stack]];
  AddText(Key::kStackTrace, trace_.strings()[node.file]);
  AddText(Key::kNodeName, trace_.strings()[node.function]);
  std::string hierarchy;
  for (const model::Module* module = &trace_.modules()[event.module]; module->scope != 0;
       module = &trace_.modules()[module->caller]) {
    hierarchy.insert(0, trace_.strings()[module->scope] + '.');
  }
  AddText(Key::kModuleHierarchy, hierarchy);
}

}  // namespace tracerd::exporter::kineto
