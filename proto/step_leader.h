#pragma once

#include <algorithm>
#include <array>

namespace tracerd {

// A loop may step two optimizers, or call a model and then a loss module. One of them, the leader,
// ends the step. Another takes over when it comes round twice without the leader.
template <typename Key>
class StepLeader {
 public:
  bool EndsStep(Key object) {
    if (object == leader_ || leader_ == Key{} ||
        std::find(others_.begin(), others_.end(), object) != others_.end()) {
      leader_ = object;
      others_ = {};
      return true;
    }
    others_[next_++ % others_.size()] = object;
    return false;
  }

 private:
  Key leader_{};
  std::array<Key, 8> others_{};
  size_t next_ = 0;
};

}  // namespace tracerd
