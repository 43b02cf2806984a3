#include "trace/job/stacks.h"

#include <algorithm>

#include "trace/model/origin_text.h"

namespace tracerd::job {
namespace {

using enum model::CodeRole;

struct Function {
  CodeRoles role = 0;
  bool is_installed = false;
  bool is_torchs = false;
  bool saves = false;
  bool acquires = false;
};

Function Describe(const std::string& file, const std::string& name) {
  const model::CodeRole role = model::RoleOfCode(file, name);
  return {AnyOfCode(role), model::IsInstalledFile(file), model::IsTorchFile(file),
          (role == kCheckpoint || !model::IsTorchFile(file)) && model::NamesSaving(name),
          role == kWorkWait && model::NamesAcquiring(name)};
}

}  // namespace

Stacks::Stacks(const store::Trace& trace)
    : trace_(trace),
      lines_(model::NearestFrames(trace.frames(), model::FrameRole::kUser)),
      facts_(trace.frames().size()) {
  absl::flat_hash_map<std::pair<model::StringId, uint32_t>, model::FrameId> first_by_line;
  for (model::FrameId& line : lines_) {
    const model::Frame& frame = trace.frames()[line];
    if (line != 0) line = first_by_line.try_emplace({frame.file, frame.line}, line).first->second;
  }
  absl::flat_hash_map<std::pair<model::StringId, model::StringId>, Function> functions;
  for (model::FrameId id = 1; id < facts_.size(); ++id) {
    const model::Frame& frame = trace.frames()[id];
    const auto [known, is_new] = functions.try_emplace({frame.file, frame.function});
    if (is_new)
      known->second = Describe(trace.strings()[frame.file], trace.strings()[frame.function]);
    const Function& function = known->second;
    const bool is_users = frame.role == model::FrameRole::kUser;
    StackFacts& facts = facts_[id] = facts_[frame.caller];
    facts.roles |= function.role;
    facts.roles_below_own |= function.role;
    facts.ends_in_torch = !is_users && (facts.ends_in_torch || function.is_torchs);
    facts.takes_semaphore = !is_users && (facts.takes_semaphore || function.acquires);
    facts.saves |= function.saves && (is_users || function.is_torchs);
    if (function.role == AnyOfCode(kRecomputation)) facts.recomputes = true;
    // The reentrant kind goes on to the backward pass of what it has recomputed.
    if (function.role == AnyOfCode(kBackward)) facts.recomputes = false;
    if (!is_users || function.is_installed) continue;
    facts.own = id;
    facts.roles_below_own = 0;
  }
}

std::vector<model::FrameId> Stacks::OwnLinesOf(model::FrameId stack) const {
  std::vector<model::FrameId> lines;
  for (model::FrameId own = facts_[stack].own; own != 0;
       own = facts_[trace_.frames()[own].caller].own)
    lines.push_back(lines_[own]);
  std::ranges::reverse(lines);
  return lines;
}

OpLines Stacks::FindOpLines(
    const absl::flat_hash_map<model::FrameId, uint64_t>& ops_by_stack) const {
  OpLines found;
  IdSet visited;
  absl::flat_hash_map<model::FrameId, uint64_t> by_caller;
  uint64_t all = 0;
  for (const auto& [stack, count] : ops_by_stack) {
    found.is_known = true;
    found.innermost.Insert(lines_[stack]);
    for (model::FrameId id = stack; id != 0 && visited.Insert(id); id = trace_.frames()[id].caller)
      found.all.Insert(lines_[id]);
    all += count;
    by_caller[FrameworksCallerOf(stack)] += count;
  }
  for (const auto& [line, count] : by_caller) {
    if (count >= all - all / 10) found.driver = line;
  }
  return found;
}

model::FrameId Stacks::FrameworksCallerOf(model::FrameId stack) const {
  model::FrameId caller = 0;
  for (model::FrameId id = stack; id != 0; id = trace_.frames()[id].caller) {
    const model::FrameId own = facts_[id].own;
    if (trace_.frames()[id].role == model::FrameRole::kUser && own != id) caller = lines_[own];
  }
  return caller;
}

model::FrameId Stacks::BlamedLineOf(model::FrameId stack, const OpLines& ops) const {
  const model::FrameId own = facts_[stack].own;
  if (lines_[own] != ops.driver && own != 0) return lines_[own];
  model::FrameId line = lines_[stack];
  for (model::FrameId id = stack; id != own && ops.is_known; id = trace_.frames()[id].caller) {
    if (!ops.all.Contains(lines_[id])) line = lines_[id];
  }
  return line;
}

model::FrameId Stacks::CallSiteOf(model::FrameId stack, const OpLines& ops) const {
  if (ops.is_known) {
    for (const model::FrameId line : OwnLinesOf(stack)) {
      if (!ops.all.Contains(line)) return line;
    }
  }
  return BlamedLineOf(stack, ops);
}

bool Stacks::IsModelWork(const analysis::Sample& sample, const OpLines& ops, bool is_in_gap) const {
  // These have findings of their own.
  constexpr CodeRoles kNamedElsewhere = AnyOfCode(kAnomalyDetection, kCompile, kCollective);
  constexpr CodeRoles kOfTheModel = AnyOfCode(kModuleCall, kBackward, kOptimizer);
  const StackFacts& facts = facts_[sample.stack];
  if (sample.wait == model::Wait::kGil) return false;
  if ((facts.roles & kNamedElsewhere) != 0) return true;
  const bool calls_ops = facts.ends_in_torch || ops.innermost.Contains(lines_[sample.stack]);
  // torch waits on locks for its own threads.
  const bool may_be_torchs = sample.is_running() || sample.wait == model::Wait::kLock ||
                             sample.wait == model::Wait::kUnknown;
  if (facts.saves || !may_be_torchs) return false;
  const bool is_in_model = (facts.roles_below_own & kOfTheModel) != 0;
  const bool may_be_in_op = !is_in_gap && !sample.holds_gil;
  // A flight recorder leaves views out, so a line of a package's model may run ops that it never
  // saw.
  if (!calls_ops) return is_in_model && may_be_in_op && sample.is_running();
  return is_in_model || may_be_in_op;
}

}  // namespace tracerd::job
