#include "trace/model/json_members.h"

#include <algorithm>
#include <charconv>

#include "base/json_scanner.h"
#include "trace/model/args.h"

namespace tracerd::model {
namespace {

std::string_view WithoutQuotes(std::string_view json) {
  return json.size() >= 2 && json.front() == '"' ? json.substr(1, json.size() - 2) : json;
}

template <typename Number>
std::optional<Number> NumberOf(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

size_t JsonStringLength(std::string_view json) {
  for (size_t at = 1; at < json.size(); ++at) {
    if (json[at] == '"') return at + 1;
    if (json[at] == '\\') ++at;
  }
  return json.size();
}

std::optional<JsonMember> TakeMember(std::string_view& members) {
  if (!members.starts_with('"')) return std::nullopt;
  const std::string_view key = WithoutQuotes(members.substr(0, JsonStringLength(members)));
  const std::string_view value = FindArg(members, key);
  if (value.empty()) return std::nullopt;
  members.remove_prefix(std::min<size_t>(value.end() - members.begin() + 2, members.size()));
  return JsonMember{key, value};
}

void AppendMember(std::string& members, const JsonMember& member) {
  members.append(members.empty() ? "\"" : ", \"").append(member.key);
  members.append("\": ").append(member.value);
}

std::string TextOfJson(std::string_view json) {
  if (!json.starts_with('"')) return std::string(json);
  if (json.find('\\') == std::string_view::npos) return std::string(WithoutQuotes(json));
  JsonScanner scanner;
  scanner.Reset(json);
  try {
    return std::string(scanner.ReadScalar().text);
  } catch (const BadJson&) {
    return std::string(json);  // only a damaged file has such arguments
  }
}

std::string TextOfKey(const JsonMember& member) {
  return TextOfJson(std::string("\"").append(member.key).append("\""));
}

std::optional<int64_t> IntegerOfJson(std::string_view json) {
  json = WithoutQuotes(json);
  if (json.ends_with(".0")) json.remove_suffix(2);
  return NumberOf<int64_t>(json);
}

std::optional<double> RealOfJson(std::string_view json) {
  return NumberOf<double>(WithoutQuotes(json));
}

}  // namespace tracerd::model
