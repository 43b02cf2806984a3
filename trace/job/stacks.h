// What a sampled stack says: whose line it is, and whether that is the model's own work.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "base/id_set.h"
#include "trace/analysis/samples.h"
#include "trace/model/code_roles.h"

namespace tracerd::job {

using CodeRoles = uint32_t;
template <typename... Roles>
constexpr CodeRoles AnyOfCode(Roles... roles) {
  return ((CodeRoles{1} << static_cast<int>(roles)) | ...);
}

// "Own" code is the user's, outside installed packages.
struct StackFacts {
  model::FrameId own = 0;  // the innermost such frame
  CodeRoles roles = 0;     // of all its frames
  CodeRoles roles_below_own = 0;
  bool ends_in_torch = false;
  bool takes_semaphore = false;
  bool saves = false;       // a checkpoint
  bool recomputes = false;  // the activations that one dropped

  bool Has(model::CodeRole role) const { return (roles & AnyOfCode(role)) != 0; }
  bool Imports() const { return (roles_below_own & AnyOfCode(model::CodeRole::kImport)) != 0; }
};

// The lines from which a process's steps call ops.
struct OpLines {
  IdSet innermost;
  IdSet all;  // with their callers
  // The own line, such as `trainer.train()`, under which a framework runs the whole loop.
  model::FrameId driver = 0;
  bool is_known = false;
};

// A line is one frame that stands for all with its file and number.
class Stacks {
 public:
  explicit Stacks(const store::Trace& trace);

  const StackFacts& operator[](model::FrameId stack) const { return facts_[stack]; }
  // The innermost frame outside torch and the standard library, or 0.
  model::FrameId LineOf(model::FrameId stack) const { return lines_[stack]; }
  // Outermost first.
  std::vector<model::FrameId> OwnLinesOf(model::FrameId stack) const;
  OpLines FindOpLines(const absl::flat_hash_map<model::FrameId, uint64_t>& ops_by_stack) const;

  // The line to name: the innermost own one, or under the driver the first to leave the ops' path.
  model::FrameId BlamedLineOf(model::FrameId stack, const OpLines& ops) const;
  // The outermost own line that never leads to an op, or else the blamed one.
  model::FrameId CallSiteOf(model::FrameId stack, const OpLines& ops) const;
  // Whether the thread runs ops, or torch's code around them. `is_in_gap` says that it runs none.
  bool IsModelWork(const analysis::Sample& sample, const OpLines& ops, bool is_in_gap) const;

 private:
  // The own line that calls the outermost installed package, or 0.
  model::FrameId FrameworksCallerOf(model::FrameId stack) const;

  const store::Trace& trace_;
  std::vector<model::FrameId> lines_;
  std::vector<StackFacts> facts_;
};

}  // namespace tracerd::job
