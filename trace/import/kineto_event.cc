#include "trace/import/kineto_event.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "trace/model/args_json.h"
#include "trace/model/event.h"
#include "trace/model/kineto_numbers.h"

namespace tracerd::importer::kineto {
namespace {

using model::Key;
using model::kineto::ToNumber;
using Scalar = JsonScanner::Scalar;

constexpr size_t kShownBytes = 40;

bool TakeFlag(uint8_t flag, const Scalar& value, RawEvent& event) {
  if (value.text != "true" || value.is_string) return false;
  event.flags |= flag;
  return true;
}

// True if the event now holds the argument, so that its scalar need not be added to `args`.
bool TakeArg(Key key, const Scalar& value, RawEvent& event) {
  const std::string_view text = value.text;
  switch (key) {
    case Key::kCorrelation:
      return (event.correlation = ToNumber<uint64_t>(text).value_or(0)) != 0;
    case Key::kAddress:
      return (event.address = ToNumber<uint64_t>(text)).has_value();
    case Key::kAllocationBytes:
      return (event.bytes = ToNumber<int64_t>(text)).has_value();
    case Key::kTotalAllocated:
      return (event.allocated = ToNumber<int64_t>(text)).has_value();
    case Key::kUnfinished:
      return TakeFlag(model::Event::kUnfinished, value, event);
    case Key::kCut:
      return TakeFlag(model::Event::kCut, value, event);
    case Key::kAsync:
      return TakeFlag(model::Event::kAsync, value, event);
    case Key::kDeviceType:
    case Key::kDeviceId: {
      // One device has one value, however it was written.
      const std::optional<int32_t> number = ToNumber<int32_t>(text);
      if (number) event.args.Add(key, *number);
      return number.has_value();
    }
    default:
      return false;
  }
}

void NoteArg(Key key, std::string_view text, RawEvent& event) {
  if (key == Key::kDebugHandle) event.debug_handle = ToNumber<int64_t>(text);
  if (key == Key::kStackTrace) event.stack_trace = text;
  if (key == Key::kNodeName) event.node_name = text;
  if (key == Key::kModuleHierarchy) event.module_hierarchy = text;
  if (key == Key::kModel) event.model = text;
  if (key == Key::kModulePath) event.module_path = text;
  if (key == Key::kAutogradSequence) event.sequence = ToNumber<int64_t>(text);
  if (key == Key::kForwardThread) event.forward_thread = ToNumber<int64_t>(text).value_or(0);
  if (key == Key::kCallStack) event.call_stack = text;
  if (key == Key::kName) event.arg_name = text;
  if (key == Key::kValue) event.arg_value = ToNumber<double>(text);
}

void ReadArg(std::string_view name, JsonScanner& json, RawEvent& event) {
  const Key key = model::KeySpelled(name);
  if (key == Key::kNamed || key == Key::kInputValues || !json.IsAtScalar())
    return model::ReadJsonMember(key, name, json, event.args);
  const Scalar value = json.ReadScalar();
  if (TakeArg(key, value, event)) return;
  NoteArg(key, value.text, event);
  model::PutScalar(value, event.args.Begin(key));
}

// The name may come after the arguments, so only now is it known whether they were a memory
// event's.
void RestoreMemoryArgs(RawEvent& event) {
  if (event.IsMemory()) return;
  if (event.address) event.args.Add(Key::kAddress, *event.address);
  if (event.bytes) event.args.Add(Key::kAllocationBytes, *event.bytes);
  if (event.allocated) event.args.Add(Key::kTotalAllocated, *event.allocated);
}

// Adds what `json` has next as a member of that name. Returns its value, good until `out` changes.
model::Value ReadNamed(std::string_view name, JsonScanner& json, model::ArgsBuilder& out) {
  const size_t before = out.Begin(name).size();
  model::ReadJson(json, out);
  return out.ValueAt(before);
}

void ReadArgs(JsonScanner& json, RawEvent& event) {
  if (json.Peek() == '{')
    return json.ReadObject([&](const Scalar& key) { ReadArg(key.text, json, event); });
  // Chrome writes a string here when it has stripped the arguments.
  const size_t before = event.args.size();
  const std::string value = model::JsonOf(ReadNamed("args", json, event.args));
  if (value == "null" || value == "[]") event.args.Truncate(before);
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
  const model::Value value = ReadNamed(key.text, json, event.extras);
  if (is_mark && value.boolean() == true) event.is_derived = true;
  if (is_scope && value.text() == "t") event.extras.Truncate(before);  // the default
}

void Clear(RawEvent& event) {
  // Field by field, to keep the strings' memory.
  for (std::string* text : {&event.category, &event.name, &event.pid, &event.tid, &event.call_stack,
                            &event.arg_name, &event.stack_trace, &event.node_name,
                            &event.module_hierarchy, &event.model, &event.module_path}) {
    text->clear();
  }
  event.extras.Clear();
  event.args.Clear();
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
  model::ArgsBuilder read;
  RETURN_IF_ERROR(Scan(text, [&] { model::ReadJson(json_, read); }).status());
  return model::JsonOf(read.ValueAt(0));
}

absl::StatusOr<size_t> EventParser::LengthOfValue(std::string_view text) {
  model::ArgsBuilder read;
  return Scan(text, [&] { model::ReadJson(json_, read); });
}

absl::Status EventParser::CheckUnfinished(std::string_view text) {
  const absl::Status status = Normalize(text).status();
  // A cut leaves at most a part of one number, word or escape unread.
  const bool has_more = text.find_first_of("\"{}[],", json_.consumed()) != std::string_view::npos;
  return has_more ? status : absl::OkStatus();
}

}  // namespace tracerd::importer::kineto
