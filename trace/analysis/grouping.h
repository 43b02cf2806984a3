// Decides which row of a summary an op belongs to. Rows are numbers until the very end.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "trace/correlate/correlator.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

enum class GroupBy { kOp, kKernel, kLine, kModule, kShape, kNode, kSample };
inline constexpr std::array<std::string_view, 7> kGroupByNames = {
    "op", "kernel", "line", "module", "shape", "node", "sample"};

struct RowLabel {
  std::string name;
  // "op", "span", "kernel", "memcpy", "memset", "line", "module", "shape", "node" or "sample"
  std::string kind;
  // What tells rows of one name apart: a module's model, an op's shapes or a node's stack_trace.
  std::string detail;
  // A module's class, a node's line or a sampled line's function.
  std::string note;
  model::FrameId line = 0;  // of a line, in the trace that it came from
};

// Where the work of an op came from. A backward op has the origin of its forward op.
struct OpOrigin {
  model::FrameId line = 0;  // the innermost frame outside torch and the standard library
  model::FrameId node = 0;
  model::ModuleId module = 0;
  // If a compiled backward graph names `module`, the module that ran the forward graph.
  model::ModuleId module_base = 0;
};

class OriginFinder {
 public:
  OriginFinder(store::Trace& trace, correlate::Correlator& correlator);

  // `op` needs only its stack, module and link.
  OpOrigin Find(uint32_t process, const model::Event& op);
  // "path:line"
  std::string LineName(model::FrameId line) const;
  // The path, or else the model's name.
  std::string ModuleName(model::ModuleId module, model::ModuleId base) const;

 private:
  const store::Trace& trace_;
  correlate::Correlator& correlator_;
  std::vector<model::FrameId> lines_;
  std::vector<model::FrameId> nodes_;
  std::vector<model::FrameId> checkpoints_;
  std::pair<uint32_t, uint64_t> last_forward_;
  std::optional<model::Event> last_forward_op_;
};

class Grouping {
 public:
  using Row = uint32_t;  // 0 is for what belongs to no row

  Grouping(store::Trace& trace, correlate::Correlator& correlator, GroupBy group_by)
      : trace_(trace), group_by_(group_by), origins_(trace, correlator) {}

  GroupBy group_by() const { return group_by_; }
  // The spans on a thread that have rows.
  model::KindSet kinds() const;

  Row RowOf(uint32_t process, const model::Event& event, std::string_view args) {
    const bool by_name = group_by_ == GroupBy::kOp || group_by_ == GroupBy::kKernel;
    return by_name ? RowOfName(event) : RowOfOrigin(process, event, args);
  }
  // `op` is the row of the innermost op around the allocation in `block`, or -1.
  Row RowOfMemory(uint32_t process, const model::EventBlock& block, const model::Event& memory,
                  int32_t op);

  // The row of one frame's line, or of its function if that is native.
  Row RowOfFrame(model::FrameId id);

  const std::vector<RowLabel>& labels() const { return labels_; }
  // The row of the module that called this row's, or 0.
  Row CallerOf(Row row) const { return callers_[row]; }

 private:
  Row RowOfName(const model::Event& event) {
    std::vector<Row>& rows = by_name_[static_cast<size_t>(event.kind)];
    if (rows.empty()) rows.resize(trace_.strings().size());
    Row& row = rows[event.name];
    return row != 0 ? row : row = AddNamed(event);
  }
  Row RowOfOrigin(uint32_t process, const model::Event& event, std::string_view args);
  Row RowOfModule(model::ModuleId module, model::ModuleId base);
  Row AddNamed(const model::Event& event);
  Row Add(RowLabel label, Row caller = 0);

  const store::Trace& trace_;
  GroupBy group_by_;
  OriginFinder origins_;
  std::vector<RowLabel> labels_ = {RowLabel{}};
  std::vector<Row> callers_ = {0};
  std::array<std::vector<Row>, model::kEventKinds> by_name_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, Row> by_ids_;
  absl::flat_hash_map<std::pair<model::StringId, std::string>, Row> by_shape_;
};

}  // namespace tracerd::analysis
