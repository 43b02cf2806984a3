#include "trace/analysis/grouping.h"

#include <fmt/format.h>

#include "trace/model/args_json.h"
#include "trace/model/code_roles.h"
#include "trace/model/origin_text.h"

namespace tracerd::analysis {

OriginFinder::OriginFinder(store::Trace& trace, correlate::Correlator& correlator)
    : trace_(trace),
      correlator_(correlator),
      lines_(model::NearestFrames(trace.frames(), model::FrameRole::kUser)),
      nodes_(model::NearestFrames(trace.frames(), model::FrameRole::kNode)),
      checkpoints_(trace.frames().size()) {
  for (model::FrameId id = 1; id < checkpoints_.size(); ++id) {
    const model::Frame& frame = trace.frames()[id];
    const model::CodeRole role =
        model::RoleOfCode(trace.strings()[frame.file], trace.strings()[frame.function]);
    const bool is_checkpoint =
        role == model::CodeRole::kActivationCheckpoint || role == model::CodeRole::kRecomputation;
    checkpoints_[id] = is_checkpoint ? id : checkpoints_[frame.caller];
  }
}

OpOrigin OriginFinder::Find(uint32_t process, const model::Event& op) {
  OpOrigin origin{lines_[op.stack], nodes_[op.stack], op.module};
  if (op.link == 0) return origin;
  if (std::pair(process, op.link) != last_forward_) {
    last_forward_ = {process, op.link};
    last_forward_op_ = correlator_.ForwardOp(process, op.link);
  }
  if (!last_forward_op_) return origin;
  const model::Event& forward = *last_forward_op_;
  // A compiled backward graph, and a checkpoint's recomputation, have lines of their own. A frame's
  // callers have lower ids, so this asks whether the line is inside one of the two.
  const model::FrameId rerun = std::max(origin.node, checkpoints_[op.stack]);
  if ((rerun == 0 || origin.line < rerun) && lines_[forward.stack] != 0)
    origin.line = lines_[forward.stack];
  if (origin.node == 0) origin.node = nodes_[forward.stack];
  // A module with a model was really called, as when a checkpoint is recomputed.
  if (origin.module == 0) {
    origin.module = forward.module;
  } else if (trace_.modules()[origin.module].model == 0) {
    origin.module_base = forward.module;
  }
  return origin;
}

std::string OriginFinder::LineName(model::FrameId line) const {
  const model::Frame& frame = trace_.frames()[line];
  return line != 0 ? fmt::format("{}:{}", trace_.strings()[frame.file], frame.line) : "";
}

std::string OriginFinder::ModuleName(model::ModuleId module, model::ModuleId base) const {
  const auto& modules = trace_.modules();
  const std::string path =
      model::JoinPath(trace_.strings()[modules[base].path], trace_.strings()[modules[module].path]);
  const model::Module& outer = modules[base != 0 ? base : module];
  return !path.empty() ? path : trace_.strings()[outer.model != 0 ? outer.model : outer.type];
}

model::KindSet Grouping::kinds() const {
  switch (group_by_) {
    case GroupBy::kOp:
      return model::SetOf(model::EventKind::kOp, model::EventKind::kSpan);
    case GroupBy::kKernel:
    case GroupBy::kSample:
      return 0;
    case GroupBy::kModule:
      return model::SetOf(model::EventKind::kOp, model::EventKind::kModule);
    default:
      return model::SetOf(model::EventKind::kOp);
  }
}

Grouping::Row Grouping::RowOfMemory(uint32_t process, const model::EventBlock& block,
                                    const model::Event& memory, int32_t op) {
  if (group_by_ == GroupBy::kOp || group_by_ == GroupBy::kShape) {
    return op < 0 ? 0 : RowOf(process, block.events[op], block.args[block.events[op].args]);
  }
  if (kinds() == 0) return 0;
  const uint64_t forward = op < 0 ? 0 : block.events[op].link;
  return RowOfOrigin(process, {.link = forward, .stack = memory.stack, .module = memory.module},
                     {});
}

Grouping::Row Grouping::RowOfOrigin(uint32_t process, const model::Event& event,
                                    std::string_view args) {
  const std::vector<std::string>& strings = trace_.strings();
  if (group_by_ == GroupBy::kShape) {
    const model::Value shapes = model::Args(args)[model::Key::kInputDims];
    if (!shapes) return 0;
    Row& row = by_shape_[{event.name, std::string(shapes.coded())}];
    if (row != 0) return row;
    const std::string dims = model::JsonOf(shapes);
    return row = Add({strings[event.name] + ' ' + dims, "shape", dims, ""});
  }
  if (event.kind == model::EventKind::kModule) return RowOfModule(event.module, 0);
  const OpOrigin origin = origins_.Find(process, event);
  if (group_by_ == GroupBy::kModule) return RowOfModule(origin.module, origin.module_base);

  const model::Frame& node = trace_.frames()[origin.node];
  const bool by_line = group_by_ == GroupBy::kLine;
  if ((by_line ? origin.line : node.function) == 0) return 0;
  const model::Frame& line = trace_.frames()[origin.line];
  Row& row =
      by_ids_[by_line ? std::pair(line.file, line.line) : std::pair(node.function, node.file)];
  if (row != 0) return row;
  const std::string place = origins_.LineName(origin.line);
  return row = Add(by_line ? RowLabel{place, "line", "", "", origin.line}
                           : RowLabel{strings[node.function], "node", strings[node.file], place});
}

Grouping::Row Grouping::RowOfModule(model::ModuleId module, model::ModuleId base) {
  // Outermost last. It goes on through the base's callers.
  std::vector<std::pair<model::ModuleId, model::ModuleId>> unknown;
  Row row = 0;
  while (module != 0 || base != 0) {
    if (module == 0) module = std::exchange(base, 0);
    if (const auto known = by_ids_.find(std::pair(module, base)); known != by_ids_.end()) {
      row = known->second;
      break;
    }
    unknown.emplace_back(module, base);
    module = trace_.modules()[module].caller;
  }
  for (auto each = unknown.rbegin(); each != unknown.rend(); ++each) {
    const auto [id, its_base] = *each;
    const model::StringId model = trace_.modules()[its_base != 0 ? its_base : id].model;
    const bool is_base = its_base != 0 && trace_.modules()[id].path == 0;
    row = by_ids_[*each] =
        Add({origins_.ModuleName(id, its_base), "module", trace_.strings()[model],
             trace_.strings()[trace_.modules()[is_base ? its_base : id].type]},
            row);
  }
  return row;
}

Grouping::Row Grouping::RowOfFrame(model::FrameId id) {
  const model::Frame& frame = trace_.frames()[id];
  const std::string& function = trace_.strings()[frame.function];
  const bool is_native = frame.line == 0;
  Row& row = by_ids_[is_native ? std::pair(0U, frame.function) : std::pair(frame.file, frame.line)];
  if (row != 0) return row;
  return row = Add({is_native ? trace_.strings()[frame.file] : origins_.LineName(id), "sample",
                    is_native ? function : "", function});
}

Grouping::Row Grouping::AddNamed(const model::Event& event) {
  return Add({trace_.strings()[event.name], std::string(model::KindName(event.kind)), "", ""});
}

Grouping::Row Grouping::Add(RowLabel label, Row caller) {
  labels_.push_back(std::move(label));
  callers_.push_back(caller);
  return labels_.size() - 1;
}

}  // namespace tracerd::analysis
