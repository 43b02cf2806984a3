#include "trace/formats/kineto_event.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "trace/base/text.h"
#include "trace/formats/json_splitter.h"
#include "trace/model/event.h"

namespace tracerd::kineto {
namespace {

namespace json = simdjson::ondemand;

static_assert(JsonSplitter::kPadding >= simdjson::SIMDJSON_PADDING);

struct BadEvent {
  std::string reason;
};

// Some tools write every number as a float.
std::string_view WithoutPointZero(std::string_view text) {
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

template <typename Number>
std::optional<Number> ToNumber(std::string_view text) {
  text = WithoutPointZero(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string_view BareToken(json::value value) {
  std::string_view token = value.raw_json_token();
  while (!token.empty() && static_cast<uint8_t>(token.back()) <= ' ') token.remove_suffix(1);
  return token;
}

bool IsString(json::value value) { return value.raw_json_token().starts_with('"'); }

// A string's text or a number's digits: writers differ in which they use.
std::string_view TextOf(json::value value) {
  return IsString(value) ? value.get_string().value() : BareToken(value);
}

// Few keys have an escape, and the others need no copy.
std::string_view KeyOf(json::field& member) {
  const char* start = member.key().raw();
  const char* end = start;
  while (*end != '"' && *end != '\\') ++end;
  return *end == '"' ? std::string_view(start, end) : member.unescaped_key().value();
}

void AppendKey(std::string& members, std::string_view key) {
  if (!members.empty()) members += ", ";
  AppendJsonString(members, key);
  members += ": ";
}

bool IsJsonNumber(std::string_view token) {
  if (token.starts_with('-')) token.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) {
    return i < token.size() && token[i] >= '0' && token[i] <= '9';
  };
  size_t at = 0;
  const auto skip_digits = [&] {
    const size_t first = at;
    while (is_digit_at(at)) ++at;
    return at != first;
  };
  const auto accept = [&](char a, char b) {
    return at < token.size() && (token[at] == a || token[at] == b) && ++at != 0;
  };
  if (!skip_digits() || (token[0] == '0' && at > 1)) return false;
  if (accept('.', '.') && !skip_digits()) return false;
  if (accept('e', 'E')) {
    accept('+', '-');
    if (!skip_digits()) return false;
  }
  return at == token.size();
}

void AppendBare(std::string& out, std::string_view token) {
  if (IsJsonNumber(token) || token == "true" || token == "false" || token == "null") {
    out += token;
  } else if (ToNumber<double>(token)) {
    out += "null";  // inf or nan: Kineto writes them as the bandwidth of an instant copy
  } else {
    throw BadEvent{fmt::format("{} is not a JSON value", token.substr(0, 40))};
  }
}

// NOLINTNEXTLINE(misc-no-recursion): the splitter bounds the depth
void AppendValue(std::string& out, json::value value) {
  const char first = value.raw_json_token().front();
  const char* separator = "";
  if (first == '{') {
    out += '{';
    for (json::field member : value.get_object()) {
      out += std::exchange(separator, ", ");
      AppendJsonString(out, member.unescaped_key().value());
      out += ": ";
      AppendValue(out, member.value());
    }
    out += '}';
  } else if (first == '[') {
    out += '[';
    for (json::value element : value.get_array()) {
      out += std::exchange(separator, ", ");
      AppendValue(out, element);
    }
    out += ']';
  } else if (first == '"') {
    AppendJsonString(out, value.get_string().value());
  } else {
    AppendBare(out, BareToken(value));
  }
}

uint8_t FlagNamed(std::string_view key) {
  if (key == "unfinished") return Event::kUnfinished;
  if (key == "cut") return Event::kCut;
  return key == "async" ? Event::kAsync : 0;
}

bool ReadMemoryArg(std::string_view key, std::string_view text, RawEvent& event) {
  if (key == "Addr") return (event.address = ToNumber<uint64_t>(text)).has_value();
  if (key == "Bytes") return (event.bytes = ToNumber<int64_t>(text)).has_value();
  return key == "Total Allocated" && (event.allocated = ToNumber<int64_t>(text)).has_value();
}

// The name may come after the arguments, so only now is it known whether they were a memory
// event's.
void RestoreMemoryArgs(RawEvent& event) {
  if (event.IsMemory()) return;
  const auto restore = [&](const char* key, const auto& value) {
    if (value)
      event.args += fmt::format("{}\"{}\": {}", event.args.empty() ? "" : ", ", key, *value);
  };
  restore("Addr", event.address);
  restore("Bytes", event.bytes);
  restore("Total Allocated", event.allocated);
}

void ReadArg(std::string_view key, json::value value, RawEvent& event) {
  const char first = value.raw_json_token().front();
  const bool is_scalar = first != '{' && first != '[';
  const std::string_view text = is_scalar ? TextOf(value) : "";
  if (key == "correlation" && ToNumber<uint64_t>(text).value_or(0) != 0) {
    event.correlation = *ToNumber<uint64_t>(text);
    return;
  }
  if (FlagNamed(key) != 0 && text == "true") {
    event.flags |= FlagNamed(key);
    return;
  }
  if (ReadMemoryArg(key, text, event)) return;
  if (key == "Debug handle") event.debug_handle = ToNumber<int64_t>(text);
  if (key == "stack_trace") event.stack_trace = text;
  if (key == "node_name") event.node_name = text;
  if (key == "Module Hierarchy") event.module_hierarchy = text;
  if (key == "Model") event.model = text;
  if (key == "Module path") event.module_path = text;
  if (key == "Sequence number") event.sequence = ToNumber<int64_t>(text);
  if (key == "Fwd thread id") event.forward_thread = ToNumber<int64_t>(text).value_or(0);
  if (key == "Call stack") event.call_stack = text;
  if (key == "name") event.arg_name = text;
  if (key == "value") event.arg_value = ToNumber<double>(text);

  AppendKey(event.args, key);
  if (!is_scalar) {
    AppendValue(event.args, value);
  } else if ((key == "Device Type" || key == "Device Id") && ToNumber<int32_t>(text)) {
    AppendBare(event.args, WithoutPointZero(text));  // devices are told apart by this text
  } else if (first == '"') {
    AppendJsonString(event.args, text);
  } else {
    AppendBare(event.args, text);
  }
}

int64_t ReadTime(std::string_view key, json::value value) {
  const std::string_view text = TextOf(value);
  const std::optional<int64_t> time = ParseMicroseconds(text);
  if (!time) {
    throw BadEvent{
        fmt::format("\"{}\" is {}, which is not a time in microseconds", key, text.substr(0, 40))};
  }
  return *time;
}

char ReadPhase(json::value value) {
  const std::string_view text = TextOf(value);
  if (text.size() != 1 || text[0] <= ' ') {
    throw BadEvent{fmt::format("\"ph\" is \"{}\", which is not one letter", text.substr(0, 40))};
  }
  return text[0] == 'I' ? 'i' : text[0];
}

std::string_view ReadLabel(std::string_view key, json::value value) {
  const char first = value.raw_json_token().front();
  if (first == '{' || first == '[') throw BadEvent{fmt::format("\"{}\" is not text", key)};
  return TextOf(value);
}

std::string_view ReadId(std::string_view key, json::value value) {
  return WithoutPointZero(ReadLabel(key, value).substr(0, RawEvent::kMaxNameBytes));
}

void ReadName(json::value value, RawEvent& event) {
  const std::string_view name = ReadLabel("name", value);
  event.has_long_name = name.size() > RawEvent::kMaxNameBytes;
  event.name = name.substr(0, RawEvent::kMaxNameBytes);
}

void ReadArgs(json::value value, RawEvent& event) {
  // Chrome writes a string here when it has stripped the arguments.
  if (!value.raw_json_token().starts_with('{')) return ReadArg("args", value, event);
  for (json::field arg : value.get_object()) {
    const std::string_view key = KeyOf(arg);
    ReadArg(key, arg.value(), event);
  }
}

void ReadExtra(std::string_view key, json::value value, RawEvent& event) {
  const std::string_view token = value.raw_json_token();
  if (key == "s" && token.starts_with("\"t\"")) return;  // the default scope
  if (key == kDerivedKey && token.starts_with("true")) event.is_derived = true;
  AppendKey(event.extras, key);
  AppendValue(event.extras, value);
}

void ReadEvent(json::object object, RawEvent& event) {
  // Field by field, to keep the strings' memory.
  for (std::string* text :
       {&event.extras, &event.category, &event.name, &event.pid, &event.tid, &event.args,
        &event.call_stack, &event.arg_name, &event.stack_trace, &event.node_name,
        &event.module_hierarchy, &event.model, &event.module_path}) {
    text->clear();
  }
  event.phase = 0;
  event.has_long_name = event.is_derived = false;
  event.time = event.sequence = event.debug_handle = event.bytes = event.allocated = std::nullopt;
  event.address = std::nullopt;
  event.arg_value = std::nullopt;
  event.duration = event.forward_thread = 0;
  event.correlation = event.flags = 0;

  bool was_moved = false;
  for (json::field member : object) {
    const std::string_view key = KeyOf(member);
    json::value value = member.value();
    if (value.raw_json_token().starts_with("null")) continue;
    if (key == "ph") {
      event.phase = ReadPhase(value);
    } else if (key == "cat") {
      event.category = ReadLabel(key, value).substr(0, RawEvent::kMaxNameBytes);
    } else if (key == "name") {
      ReadName(value, event);
    } else if (key == "pid") {
      event.pid = ReadId(key, value);
    } else if (key == "tid" || key == kOriginalTidKey) {
      if (!was_moved) event.tid = ReadId(key, value);
      was_moved |= key == kOriginalTidKey;
    } else if (key == "ts") {
      event.time = ReadTime(key, value);
    } else if (key == "dur") {
      event.duration = ReadTime(key, value);
    } else if (key == "args") {
      ReadArgs(value, event);
    } else {
      ReadExtra(key, value, event);
    }
  }
  RestoreMemoryArgs(event);
}

// Whether the text starts with the escape of a surrogate whose second digit is one of these.
bool StartsSurrogate(std::string_view text, std::string_view digits) {
  return text.size() >= 6 && (text.starts_with("\\ud") || text.starts_with("\\uD")) &&
         digits.find(text[3]) != std::string_view::npos;
}

// Makes the text valid UTF-8, escapes control characters inside strings, and replaces the halves of
// surrogate pairs that Python writes for undecodable bytes.
std::string Mend(std::string_view text) {
  constexpr std::string_view kHigh = "89abAB";
  constexpr std::string_view kLow = "cdefCDEF";
  const std::string valid = ToValidUtf8(text);
  std::string mended;
  bool in_string = false;
  size_t length = 0;
  for (std::string_view rest = valid; !rest.empty(); rest.remove_prefix(length)) {
    const char c = rest.front();
    length = c == '\\' ? std::min<size_t>(2, rest.size()) : 1;
    if (StartsSurrogate(rest, kHigh) && StartsSurrogate(rest.substr(6), kLow)) {
      mended += rest.substr(0, length = 12);
    } else if (StartsSurrogate(rest, kHigh) || StartsSurrogate(rest, kLow)) {
      mended += "\uFFFD";
      length = 6;
    } else if (in_string && static_cast<uint8_t>(c) < 0x20) {
      mended += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      mended += rest.substr(0, length);
    }
    if (c == '"') in_string = !in_string;
  }
  return mended;
}

}  // namespace

struct EventParser::State {
  json::parser parser;

  // `text` must be followed by padding.
  template <typename Read>
  absl::Status Try(std::string_view text, Read read) {
    try {
      json::document document =
          parser.iterate(text.data(), text.size(), text.size() + simdjson::SIMDJSON_PADDING);
      read(document);
    } catch (const simdjson::simdjson_error& error) {
      return absl::InvalidArgumentError(fmt::format("it is not valid JSON ({})", error.what()));
    } catch (const BadEvent& error) {
      return absl::InvalidArgumentError(error.reason);
    }
    return absl::OkStatus();
  }

  template <typename Read>
  absl::Status TryMended(std::string_view text, Read read) {
    const simdjson::padded_string mended(Mend(text));
    return Try(mended, read);
  }
};

EventParser::EventParser() : state_(std::make_unique<State>()) {}

EventParser::~EventParser() = default;

absl::Status EventParser::Parse(std::string_view text, RawEvent& event) {
  if (!text.starts_with('{')) return absl::InvalidArgumentError("an event is not an object");
  const auto read = [&](json::document& document) { ReadEvent(document.get_object(), event); };
  if (state_->Try(text, read).ok()) return absl::OkStatus();
  return state_->TryMended(text, read);
}

absl::StatusOr<std::string> EventParser::Normalize(std::string_view text) {
  std::string strict;
  // In an array, because simdjson treats a document that is one scalar differently.
  RETURN_IF_ERROR(state_->TryMended(fmt::format("[{}]", text), [&](json::document& document) {
    for (json::value value : document.get_array()) AppendValue(strict, value);
  }));
  return strict;
}

std::optional<int64_t> EventParser::FindInteger(const std::string& text, std::string_view key) {
  std::optional<int64_t> found;
  const auto read = [&](json::document& document) {
    // A long double holds any 64-bit integer, also when written as 1.7e+18.
    const auto number = ToNumber<long double>(TextOf(document[key].value()));
    if (number && std::abs(*number) < kMaxTime) found = std::llround(*number);
  };
  return state_->TryMended(text, read).ok() ? found : std::nullopt;
}

std::optional<int64_t> ParseMicroseconds(std::string_view number) {
  // Half the limit, so that a start plus a duration is in range too.
  constexpr int64_t kLimit = kMaxTime / 2 / 1000;
  if (std::any_of(number.begin(), number.end(), [](char c) { return c == 'e' || c == 'E'; })) {
    const std::optional<long double> value = ToNumber<long double>(number);
    if (!value || !(std::abs(*value) < kLimit)) return std::nullopt;
    return std::llround(*value * 1000);
  }
  const size_t point = std::min(number.find('.'), number.size());
  const std::optional<int64_t> whole = ToNumber<int64_t>(number.substr(0, point));
  const std::string_view fraction = number.substr(std::min(point + 1, number.size()));
  if (!whole || *whole <= -kLimit || *whole >= kLimit ||
      !std::all_of(fraction.begin(), fraction.end(), [](char c) { return c >= '0' && c <= '9'; })) {
    return std::nullopt;
  }
  int64_t tenths = 0;
  for (size_t i = 0; i < 4; ++i)
    tenths = tenths * 10 + (i < fraction.size() ? fraction[i] - '0' : 0);
  const int64_t nanoseconds = (tenths + 5) / 10;
  return *whole * 1000 + (number.starts_with('-') ? -nanoseconds : nanoseconds);
}

}  // namespace tracerd::kineto
