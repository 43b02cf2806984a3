#pragma once

#include <functional>

#include "base/status.h"

namespace tracerd::core {

// Takes the answer to a call, at once or in a later turn of the event loop.
template <typename Response>
using Reply = std::function<void(absl::StatusOr<Response>)>;

}  // namespace tracerd::core
