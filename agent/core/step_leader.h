#pragma once

#include <algorithm>
#include <array>

namespace tracerd::agent {

// A loop may step two optimizers, or call a model and then a loss module. One of them, the leader,
// ends the step. Another takes over when it comes round twice without the leader.
class StepLeader {
 public:
  bool EndsStep(const void* object) {
    if (object == leader_ || leader_ == nullptr ||
        std::find(others_.begin(), others_.end(), object) != others_.end()) {
      leader_ = object;
      others_ = {};
      return true;
    }
    others_[next_++ % others_.size()] = object;
    return false;
  }

 private:
  const void* leader_ = nullptr;
  std::array<const void*, 8> others_{};
  size_t next_ = 0;
};

}  // namespace tracerd::agent
