// Typed arguments as JSON and back, with each Key spelled as torch.profiler spells it.
//
// What is read is written back with the same keys, order and digits, in one layout:
// `"grid": [1, 2], "name": "text"`. Only the keys of the arguments themselves can be a Key. Those
// of an object inside them are names.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json_scanner.h"
#include "trace/model/args.h"

namespace tracerd::model {

// Nothing for a Key of a newer version. Writers leave such a member out.
std::optional<std::string_view> SpellingOf(const Member& member);
// kNamed if there is none.
Key KeySpelled(std::string_view spelling);

// Each puts what `json` has next, and may throw BadJson.
void ReadJson(JsonScanner& json, ArgsBuilder& out);
// With its key, which is `name` or the Key so spelled.
void ReadJsonMember(Key key, std::string_view name, JsonScanner& json, ArgsBuilder& out);
void PutScalar(const JsonScanner::Scalar& scalar, ArgsBuilder& out);

// A whole JSON text as a value, which is absent if the text is not JSON.
class ParsedJson {
 public:
  explicit ParsedJson(std::string_view text);

  Value value() const { return read_.ValueAt(0); }

 private:
  ArgsBuilder read_;
};

// Empty if it is absent.
std::string JsonOf(Value value);
// Text as it is, and any other value as JSON.
std::string TextOrJson(Value value);
// Of a member's value.
std::string JsonOf(const Member& member);
// The members of an object, without its braces.
void AppendJson(std::string& out, Args args);

// Version 1 of the file format holds an event's arguments as such members, extras included.
std::string ToJsonMembers(Args args);
std::optional<std::string> FromJsonMembers(std::string_view members);

}  // namespace tracerd::model
