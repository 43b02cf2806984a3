#pragma once

#include <string_view>

namespace tracerd::model {

// The JSON of one member of an event's `args`, or nothing if it has none with that key.
std::string_view FindArg(std::string_view args, std::string_view key);

}  // namespace tracerd::model
