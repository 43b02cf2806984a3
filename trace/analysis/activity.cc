#include "trace/analysis/activity.h"

namespace tracerd::analysis {

void Activity::AddFrame(std::string_view file, std::string_view function, bool is_library) {
  using enum model::CodeRole;
  innermost_ = is_library ? model::RoleOfCode(file, function) : kNone;
  is_torchs_call_ = is_library && (is_torchs_call_ || model::IsTorchFile(file));
  is_in_torch_ |= is_torchs_call_;
  is_in_model_ |= innermost_ == kModuleCall;
  is_in_collective_ |= innermost_ == kCollective;
  is_side_work_ |= is_library ? innermost_ == kCompile || innermost_ == kCheckpoint
                              : model::NamesSideWork(function);
  waits_for_helper_ |= innermost_ == kLoaderWait || innermost_ == kChildWait;
}

}  // namespace tracerd::analysis
