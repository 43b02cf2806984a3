// The column that holds a block's distinct arguments: (varint length, bytes) for each.
//
// An imported event has ids that count up, which make its arguments unlike all others and compress
// badly. So in kArgsColumn, the varint of each such id holds its difference from the last one with
// that key, modulo what as many bytes hold. Every length stays as it is.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tracerd::store::trd {

inline constexpr uint8_t kArgsColumn = 254;
inline constexpr uint8_t kPlainArgsColumn = 255;  // version 1's

// With its id and length. Empty if there are no arguments.
std::string EncodeArgsColumn(uint8_t id, std::span<const std::string> args);
// Checks the lengths, but not the arguments' own coding.
bool DecodeArgsColumn(uint8_t id, std::string_view bytes, std::vector<std::string>& append_to);

}  // namespace tracerd::store::trd
