#include "trace/import/kineto_event.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "trace/model/event.h"
#include "trace/model/json_members.h"
#include "trace/model/kineto_numbers.h"

namespace tracerd::importer::kineto {
namespace {

using Scalar = JsonScanner::Scalar;

constexpr size_t kShownBytes = 40;

uint8_t FlagNamed(std::string_view key) {
  if (key == "unfinished") return model::Event::kUnfinished;
  if (key == "cut") return model::Event::kCut;
  return key == "async" ? model::Event::kAsync : 0;
}

// True if the event now holds the argument, so that `args` need not.
bool TakeArg(std::string_view key, const Scalar& value, RawEvent& event) {
  const std::string_view text = value.text;
  if (key == "correlation")
    return (event.correlation = model::kineto::ToNumber<uint64_t>(text).value_or(0)) != 0;
  if (key == "Addr") return (event.address = model::kineto::ToNumber<uint64_t>(text)).has_value();
  if (key == "Bytes") return (event.bytes = model::kineto::ToNumber<int64_t>(text)).has_value();
  if (key == "Total Allocated")
    return (event.allocated = model::kineto::ToNumber<int64_t>(text)).has_value();
  if (text != "true" || value.is_string) return false;
  event.flags |= FlagNamed(key);
  return FlagNamed(key) != 0;
}

void NoteArg(std::string_view key, std::string_view text, RawEvent& event) {
  if (key == "Debug handle") event.debug_handle = model::kineto::ToNumber<int64_t>(text);
  if (key == "stack_trace") event.stack_trace = text;
  if (key == "node_name") event.node_name = text;
  if (key == "Module Hierarchy") event.module_hierarchy = text;
  if (key == "Model") event.model = text;
  if (key == "Module path") event.module_path = text;
  if (key == "Sequence number") event.sequence = model::kineto::ToNumber<int64_t>(text);
  if (key == "Fwd thread id")
    event.forward_thread = model::kineto::ToNumber<int64_t>(text).value_or(0);
  if (key == "Call stack") event.call_stack = text;
  if (key == "name") event.arg_name = text;
  if (key == "value") event.arg_value = model::kineto::ToNumber<double>(text);
}

void ReadArg(const Scalar& key, JsonScanner& json, RawEvent& event) {
  if (!json.IsAtScalar()) {
    JsonScanner::AppendKey(event.args, key);
    return json.CopyValue(event.args);
  }
  Scalar value = json.ReadScalar();
  if (TakeArg(key.text, value, event)) return;
  NoteArg(key.text, value.text, event);
  JsonScanner::AppendKey(event.args, key);
  // Devices are told apart by the text of these.
  if (key.text == "Device Type" || key.text == "Device Id") {
    if (const std::optional<int32_t> number = model::kineto::ToNumber<int32_t>(value.text)) {
      event.args += std::to_string(*number);
      return;
    }
  }
  JsonScanner::Append(event.args, value);
}

// The name may come after the arguments, so only now is it known whether they were a memory
// event's.
void RestoreMemoryArgs(RawEvent& event) {
  if (event.IsMemory()) return;
  const auto restore = [&](const char* key, const auto& value) {
    if (value) model::AppendMember(event.args, {key, std::to_string(*value)});
  };
  restore("Addr", event.address);
  restore("Bytes", event.bytes);
  restore("Total Allocated", event.allocated);
}

void ReadArgs(JsonScanner& json, RawEvent& event) {
  if (json.Peek() == '{')
    return json.ReadObject([&](const Scalar& key) { ReadArg(key, json, event); });
  // Chrome writes a string here when it has stripped the arguments.
  std::string value;
  json.CopyValue(value);
  if (value != "null" && value != "[]") model::AppendMember(event.args, {"args", value});
}

[[noreturn]] void RefuseAsText(std::string_view key) {
  throw BadJson{fmt::format("\"{}\" is not text or a number", key)};
}

// A string's text or a number's digits, since writers differ in which they use. Null is empty.
[[gnu::always_inline]] inline std::string_view ReadText(std::string_view key, JsonScanner& json) {
  if (!json.IsAtScalar()) RefuseAsText(key);
  const Scalar value = json.ReadScalar();
  return value.is_string || value.text != "null" ? value.text : std::string_view();
}

std::string_view ReadLabel(std::string_view key, JsonScanner& json) {
  return ReadText(key, json).substr(0, RawEvent::kMaxNameBytes);
}

std::optional<int64_t> ReadTime(std::string_view key, JsonScanner& json) {
  const std::string_view text = ReadText(key, json);
  const std::optional<int64_t> time = model::kineto::ParseMicroseconds(text);
  if (time || text.empty()) return time;
  throw BadJson{fmt::format("\"{}\" is {}, which is not a time in microseconds", key,
                            text.substr(0, kShownBytes))};
}

char ReadPhase(JsonScanner& json) {
  const std::string_view text = ReadText("ph", json);
  if (text.size() == 1 && text[0] > ' ') return text[0] == 'I' ? 'i' : text[0];
  throw BadJson{
      fmt::format(R"("ph" is "{}", which is not one letter)", text.substr(0, kShownBytes))};
}

void ReadExtra(const Scalar& key, JsonScanner& json, RawEvent& event) {
  const size_t before = event.extras.size();
  const bool is_scope = key.text == "s";
  const bool is_mark = key.text == model::kineto::kDerivedKey;
  JsonScanner::AppendKey(event.extras, key);
  json.CopyValue(event.extras);
  if (is_scope && event.extras.ends_with(R"(: "t")")) event.extras.resize(before);  // the default
  if (is_mark && event.extras.ends_with("true")) event.is_derived = true;
}

void Clear(RawEvent& event) {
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
}

void ReadEvent(JsonScanner& json, RawEvent& event) {
  Clear(event);
  bool was_moved = false;
  json.ReadObject([&](const Scalar& member) {
    const std::string_view key = member.text;
    if (key == "ph") {
      event.phase = ReadPhase(json);
    } else if (key == "cat") {
      event.category = ReadLabel(key, json);
    } else if (key == "name") {
      const std::string_view name = ReadText(key, json);
      event.has_long_name = name.size() > RawEvent::kMaxNameBytes;
      event.name = name.substr(0, RawEvent::kMaxNameBytes);
    } else if (key == "pid") {
      event.pid = model::kineto::WithoutPointZero(ReadLabel(key, json));
    } else if (key == "tid" || key == model::kineto::kOriginalTidKey) {
      const std::string_view tid = model::kineto::WithoutPointZero(ReadLabel(key, json));
      if (!was_moved) event.tid = tid;
      was_moved |= key == model::kineto::kOriginalTidKey;
    } else if (key == "ts") {
      event.time = ReadTime(key, json);
    } else if (key == "dur") {
      event.duration = ReadTime(key, json).value_or(0);
    } else if (key == "args") {
      ReadArgs(json, event);
    } else {
      ReadExtra(member, json, event);
    }
  });
  RestoreMemoryArgs(event);
}

}  // namespace

template <typename Read>
absl::StatusOr<size_t> EventParser::Scan(std::string_view text, Read read) {
  try {
    json_.Reset(text);
    read();
    return json_.consumed();
  } catch (const BadJson& error) {
    return absl::InvalidArgumentError(error.reason);
  }
}

absl::StatusOr<size_t> EventParser::Parse(std::string_view text, RawEvent& event) {
  if (!text.starts_with('{')) return absl::InvalidArgumentError("an event is not an object");
  return Scan(text, [&] { ReadEvent(json_, event); });
}

absl::StatusOr<std::string> EventParser::Normalize(std::string_view text) {
  std::string strict;
  RETURN_IF_ERROR(Scan(text, [&] { json_.CopyValue(strict); }).status());
  return strict;
}

absl::Status EventParser::CheckUnfinished(std::string_view text) {
  const absl::Status status = Normalize(text).status();
  // A cut leaves at most a part of one number, word or escape unread.
  const bool has_more = text.find_first_of("\"{}[],", json_.consumed()) != std::string_view::npos;
  return has_more ? status : absl::OkStatus();
}

}  // namespace tracerd::importer::kineto
