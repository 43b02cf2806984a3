// Bounds what a TOML text can build, before it is parsed. toml++ recurses once for each part of a
// dotted key, without a limit, and searches its tables one by one.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace tracerd::runtime {

// Each key, part of a key, table and array takes one of the marks = . [ { outside strings and
// comments. Returns the line on which there are more than `limit` of them, if there is one.
std::optional<size_t> FindLineOfExcessMark(std::string_view toml, size_t limit);

}  // namespace tracerd::runtime
