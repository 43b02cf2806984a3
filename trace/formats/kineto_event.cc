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

constexpr size_t kMaxNameBytes = 65536;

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
  const std::string_view token = value.raw_json_token();
  return token.substr(0, token.find_first_of(" \n\r\t"));
}

bool IsString(json::value value) { return value.raw_json_token().starts_with('"'); }

// A string's text or a number's digits: writers differ in which they use.
std::string_view TextOf(json::value value) {
  return IsString(value) ? value.get_string().value() : BareToken(value);
}

bool IsJsonNumber(std::string_view token) {
  if (token.starts_with('-')) token.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) {
    return i < token.size() && token[i] >= '0' && token[i] <= '9';
  };
  const size_t point = token.find('.');
  double ignored = 0;
  return is_digit_at(0) && !(token[0] == '0' && is_digit_at(1)) &&
         (point == std::string_view::npos || is_digit_at(point + 1)) &&
         std::from_chars(token.begin(), token.end(), ignored).ptr == token.end();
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

  if (!event.args.empty()) event.args += ", ";
  AppendJsonString(event.args, key);
  event.args += ": ";
  if (!is_scalar) {
    AppendValue(event.args, value);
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

void ReadEvent(json::object object, RawEvent& event) {
  // Field by field, to keep the strings' memory.
  for (std::string* text :
       {&event.phase, &event.category, &event.name, &event.pid, &event.tid, &event.args,
        &event.call_stack, &event.arg_name, &event.stack_trace, &event.node_name,
        &event.module_hierarchy, &event.model, &event.module_path}) {
    text->clear();
  }
  event.time = event.sequence = event.debug_handle = event.bytes = event.allocated = std::nullopt;
  event.address = std::nullopt;
  event.arg_value = std::nullopt;
  event.duration = event.forward_thread = 0;
  event.correlation = event.flags = 0;

  for (json::field member : object) {
    const std::string_view key = member.unescaped_key();
    json::value value = member.value();
    if (value.raw_json_token().starts_with("null")) continue;
    if (key == "ph") {
      event.phase = TextOf(value);
    } else if (key == "cat") {
      event.category = TextOf(value);
    } else if (key == "name") {
      event.name = TextOf(value).substr(0, kMaxNameBytes);
    } else if (key == "pid") {
      event.pid = WithoutPointZero(TextOf(value));
    } else if (key == "tid") {
      event.tid = WithoutPointZero(TextOf(value));
    } else if (key == "ts") {
      event.time = ReadTime(key, value);
    } else if (key == "dur") {
      event.duration = ReadTime(key, value);
    } else if (key == "args") {
      for (json::field arg : value.get_object()) {
        const std::string_view arg_key = arg.unescaped_key();
        ReadArg(arg_key, arg.value(), event);
      }
    }
  }
  RestoreMemoryArgs(event);
}

// Makes the text valid UTF-8 and escapes control characters inside strings.
std::string Mend(std::string_view text) {
  std::string mended;
  bool in_string = false;
  bool is_escaped = false;
  for (const char c : ToValidUtf8(text)) {
    if (in_string && static_cast<uint8_t>(c) < 0x20) {
      mended += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      mended += c;
    }
    if (c == '"' && !is_escaped) in_string = !in_string;
    is_escaped = c == '\\' && !is_escaped;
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
  if (number.find_first_of("eE") != std::string_view::npos) {
    const std::optional<long double> value = ToNumber<long double>(number);
    if (!value || !(std::abs(*value) < kLimit)) return std::nullopt;
    return std::llround(*value * 1000);
  }
  const size_t point = std::min(number.find('.'), number.size());
  const std::optional<int64_t> whole = ToNumber<int64_t>(number.substr(0, point));
  const std::string_view fraction = number.substr(std::min(point + 1, number.size()));
  if (!whole || *whole <= -kLimit || *whole >= kLimit ||
      fraction.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  int64_t tenths = 0;
  for (size_t i = 0; i < 4; ++i)
    tenths = tenths * 10 + (i < fraction.size() ? fraction[i] - '0' : 0);
  const int64_t nanoseconds = (tenths + 5) / 10;
  return *whole * 1000 + (number.starts_with('-') ? -nanoseconds : nanoseconds);
}

}  // namespace tracerd::kineto
