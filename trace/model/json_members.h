// Reads the JSON that tracerd itself has written, such as EventBlock::args.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tracerd::model {

struct JsonMember {
  std::string_view key;  // still escaped, without its quotes
  std::string_view value;
};

// Removes the first of an object's members.
std::optional<JsonMember> TakeMember(std::string_view& members);
void AppendMember(std::string& members, const JsonMember& member);

// The length of the string that `json` starts with, quotes included.
size_t JsonStringLength(std::string_view json);
// A string's text, or any other value as it is written.
std::string TextOfJson(std::string_view json);
std::string TextOfKey(const JsonMember& member);
// Also of a number in quotes.
std::optional<int64_t> IntegerOfJson(std::string_view json);
std::optional<double> RealOfJson(std::string_view json);

}  // namespace tracerd::model
