#include "trace/formats/json_members.h"

#include <algorithm>
#include <charconv>

#include "trace/model/args.h"

namespace tracerd {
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

// AppendJsonString escapes only quotes, backslashes and, as \u00XX, control characters.
std::string Unescape(std::string_view escaped) {
  std::string text;
  for (size_t at = escaped.find('\\'); at != std::string_view::npos && at + 1 < escaped.size();
       at = escaped.find('\\')) {
    text += escaped.substr(0, at);
    const std::string_view escape = escaped.substr(at, escaped[at + 1] == 'u' ? 6 : 2);
    uint8_t code = escape[1];
    if (code == 'u') std::from_chars(escape.begin() + 2, escape.end(), code, 16);
    text += static_cast<char>(code);
    escaped.remove_prefix(at + escape.size());
  }
  return text.append(escaped);
}

std::string TextOfJson(std::string_view json) {
  return json.starts_with('"') ? Unescape(WithoutQuotes(json)) : std::string(json);
}

std::optional<int64_t> IntegerOfJson(std::string_view json) {
  json = WithoutQuotes(json);
  if (json.ends_with(".0")) json.remove_suffix(2);
  return NumberOf<int64_t>(json);
}

std::optional<double> RealOfJson(std::string_view json) {
  return NumberOf<double>(WithoutQuotes(json));
}

}  // namespace tracerd
