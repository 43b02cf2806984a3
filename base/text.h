// Keeps users' text text, wherever it is written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tracerd {

// Replaces each byte that is not part of a UTF-8 character with U+FFFD.
std::string ToValidUtf8(std::string_view bytes);

// Appends valid UTF-8 as a JSON string, with its quotes.
void AppendJsonString(std::string& out, std::string_view text);

// Spells out control characters, so that a name cannot drive the terminal.
std::string ForTerminal(std::string_view text);

// "1,234,567", "1.5 MiB", "12.3 ms" and "1 step" or "2 steps".
std::string FormatCount(uint64_t count);
std::string FormatBytes(uint64_t bytes);
std::string FormatDuration(int64_t nanoseconds);
std::string Plural(uint64_t count, std::string_view noun);
// Such as "rank 3" or "ranks 0-2, 5". Past a few ranges it says how many are left.
std::string FormatRanges(std::string_view noun, std::vector<int64_t> numbers);

}  // namespace tracerd
