// What a thread is doing, as far as its Python stack says. The flight recorder judges live samples
// by it, and the readers stored ones.
#pragma once

#include <string_view>

#include "trace/model/code_roles.h"

namespace tracerd::analysis {

class Activity {
 public:
  // Outermost first.
  void AddFrame(std::string_view file, std::string_view function, bool is_library);

  // An evaluation, a checkpoint or a compilation, during which a healthy job takes no steps.
  bool is_side_work() const { return is_side_work_; }
  bool is_in_torch() const { return is_in_torch_; }
  bool is_in_model() const { return is_in_model_; }
  bool is_in_collective() const { return is_in_collective_; }
  // If the thread is blocked: whether it waits for a connection or a request.
  bool WaitsForRequests() const { return WaitsIn(model::CodeRole::kNetworkWait); }
  // The same, or on a queue, as a server's idle worker does.
  bool WaitsForWork() const { return WaitsForRequests() || WaitsIn(model::CodeRole::kWorkWait); }

 private:
  // torch's loaders, and waits for a child, block in the same calls as an idle server.
  bool WaitsIn(model::CodeRole role) const {
    return innermost_ == role && !is_in_model_ && !is_torchs_call_ && !waits_for_helper_;
  }

  bool is_side_work_ = false;
  bool is_in_torch_ = false;
  bool is_in_model_ = false;
  bool is_in_collective_ = false;
  bool is_torchs_call_ = false;  // torch has a frame below the user's innermost
  bool waits_for_helper_ = false;
  model::CodeRole innermost_ = model::CodeRole::kNone;
};

}  // namespace tracerd::analysis
