#include "trace/export/kineto_args.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "base/text.h"
#include "trace/model/args.h"
#include "trace/model/origin_text.h"

namespace tracerd::exporter::kineto {

ArgsWriter::ArgsWriter(const store::Trace& trace)
    : trace_(trace), nodes_(model::NearestFrames(trace.frames(), model::FrameRole::kNode)) {}

void ArgsWriter::BeginBlock(const model::EventBlock& block) {
  block_ = &block;
  nesting_ = analysis::MeasureNesting(block, model::SetOf(model::EventKind::kOp));
  open_calls_.clear();
}

const std::string& ArgsWriter::Write(size_t row, const model::Link& link, uint64_t correlation) {
  const model::Event& event = block_->events[row];
  while (!open_calls_.empty() && open_calls_.back()->end < event.start) open_calls_.pop_back();
  args_ = stored_ = block_->args[event.args];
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
  return args_;
}

template <typename Value>
void ArgsWriter::Add(std::string_view key, const Value& json) {
  fmt::format_to(std::back_inserter(args_), "{}\"{}\": {}", args_.empty() ? "" : ", ", key, json);
}

void ArgsWriter::AddText(std::string_view key, std::string_view text) {
  if (text.empty() || !model::FindArg(stored_, key).empty()) return;
  Add(key, "");
  AppendJsonString(args_, text);
}

void ArgsWriter::AddValue(const model::Event& event, uint64_t correlation) {
  if (event.kind == model::EventKind::kCounter) {
    const auto value = std::bit_cast<double>(event.value);
    Add("value", std::isfinite(value) ? fmt::format("{}", value) : fmt::format("\"{}\"", value));
  } else if (event.kind == model::EventKind::kStep) {
    Add("value", event.value);
  } else if (event.kind == model::EventKind::kSample) {
    Add("samples", event.value);
    Add("holds GIL", event.Has(model::Event::kHoldsGil));
  } else if (event.kind == model::EventKind::kMemory) {
    Add("Addr", event.value);
    Add("Bytes", event.bytes());
    Add("Total Allocated", event.allocated());
  } else if (event.value != 0 && !model::IsPythonCall(event.kind) &&
             !event.Has(model::Event::kHasSequence | model::Event::kHasHandle)) {
    Add("correlation", correlation);
  }
  if (event.Has(model::Event::kUnfinished)) Add("unfinished", true);
  if (event.Has(model::Event::kCut)) Add("cut", true);
  if (event.Has(model::Event::kAsync)) Add("async", true);
}

void ArgsWriter::AddRecorded(const model::Event& event, const model::Link& link) {
  if (model::IsPythonCall(event.kind)) return AddPythonCall(event);
  if (link.Has(model::Link::kHasOp)) Add("External id", link.op_id);
  if (uint64_t bytes = 0; model::IsDeviceWork(event.kind) &&
                          event.kind != model::EventKind::kKernel && event.end > event.start &&
                          absl::SimpleAtoi(std::string(model::FindArg(stored_, "bytes")), &bytes)) {
    Add("memory bandwidth (GB/s)",
        static_cast<double>(bytes) / static_cast<double>(event.end - event.start));
  }
  if (!model::IsHostSpan(event.kind)) return;
  Add("External id", event.id);
  if (!model::FindArg(stored_, "Scope").empty()) Add("Record function id", event.id);
  if (event.Has(model::Event::kHasHandle)) Add("Debug handle", event.debug_handle());
  if (event.Has(model::Event::kHasSequence)) {
    Add("Sequence number", abi::SequenceNumber(event.value));
    Add("Fwd thread id", event.Has(model::Event::kBackward) ? abi::SequenceThread(event.value) : 0);
  }
}

void ArgsWriter::AddPythonCall(const model::Event& event) {
  Add("Python id", event.id);
  if (event.link != 0) Add("Python parent id", event.link);
  auto thread = std::find(python_threads_.begin(), python_threads_.end(), block_->track);
  if (thread == python_threads_.end()) thread = python_threads_.insert(thread, block_->track);
  Add("Python thread", thread - python_threads_.begin());
  if (event.stack != 0) {
    const model::Frame& caller = trace_.frames()[event.stack];
    AddText("CallFrom", fmt::format("{}:{}", trace_.strings()[caller.file], caller.line));
  }
  if (event.kind != model::EventKind::kModule) return;
  Add("Python module id", event.value);
  const model::Module& module = trace_.modules()[event.module];
  AddText("Model", trace_.strings()[module.model]);
  AddText("Module path", trace_.strings()[module.path]);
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
  AddText("Call stack", text);
}

void ArgsWriter::AddOrigin(const model::Event& event) {
  const model::Frame& node = trace_.frames()[nodes_[event.stack]];
  AddText("stack_trace", trace_.strings()[node.file]);
  AddText("node_name", trace_.strings()[node.function]);
  std::string hierarchy;
  for (const model::Module* module = &trace_.modules()[event.module]; module->scope != 0;
       module = &trace_.modules()[module->caller]) {
    hierarchy.insert(0, trace_.strings()[module->scope] + '.');
  }
  AddText("Module Hierarchy", hierarchy);
}

}  // namespace tracerd::exporter::kineto
