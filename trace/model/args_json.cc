#include "trace/model/args_json.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace tracerd::model {
namespace {

struct Spelling {
  Key key;
  std::string_view text;
};

constexpr std::array<Spelling, kKeys> kSpellings = {{
    {Key::kNamed, ""},
    {Key::kExtras, "tracerd.event"},
    {Key::kInputDims, "Input Dims"},
    {Key::kInputTypes, "Input type"},
    {Key::kInputStrides, "Input Strides"},
    {Key::kInputValues, "Concrete Inputs"},
    {Key::kScope, "Scope"},
    {Key::kTorchThread, "Torch thread"},
    {Key::kTorchForwardThread, "Torch fwd thread"},
    {Key::kOpSchema, "Op schema"},
    {Key::kGraphInputs, "Inputs"},
    {Key::kGraphOutputs, "Outputs"},
    {Key::kCollectiveName, "Collective name"},
    {Key::kGroupName, "Process Group Name"},
    {Key::kGroupSize, "Group size"},
    {Key::kGroupRank, "Rank"},
    {Key::kSequence, "Seq"},
    {Key::kBackend, "Backend"},
    {Key::kInputElements, "In msg nelems"},
    {Key::kOutputElements, "Out msg nelems"},
    {Key::kDtype, "dtype"},
    {Key::kCallbackId, "cbid"},
    {Key::kDevice, "device"},
    {Key::kContext, "context"},
    {Key::kStream, "stream"},
    {Key::kGraph, "graph id"},
    {Key::kGraphNode, "graph node id"},
    {Key::kBytes, "bytes"},
    {Key::kRegisters, "registers per thread"},
    {Key::kSharedMemory, "shared memory"},
    {Key::kGrid, "grid"},
    {Key::kBlock, "block"},
    {Key::kBlocksPerSm, "blocks per SM"},
    {Key::kWarpsPerSm, "warps per SM"},
    {Key::kOccupancy, "est. achieved occupancy %"},
    {Key::kWaitKind, "cuda_sync_kind"},
    {Key::kWaitOnEvent, "wait_on_cuda_event_id"},
    {Key::kWaitOnStream, "wait_on_stream"},
    {Key::kWaitOnCorrelation, "wait_on_cuda_event_record_corr_id"},
    {Key::kDeviceType, "Device Type"},
    {Key::kDeviceId, "Device Id"},
    {Key::kGeneration, "generation"},
    {Key::kCorrelation, "correlation"},
    {Key::kExternalId, "External id"},
    {Key::kRecordFunctionId, "Record function id"},
    {Key::kEventIndex, "Ev Idx"},
    {Key::kDebugHandle, "Debug handle"},
    {Key::kAutogradSequence, "Sequence number"},
    {Key::kForwardThread, "Fwd thread id"},
    {Key::kCallStack, "Call stack"},
    {Key::kStackTrace, "stack_trace"},
    {Key::kNodeName, "node_name"},
    {Key::kModuleHierarchy, "Module Hierarchy"},
    {Key::kModel, "Model"},
    {Key::kModulePath, "Module path"},
    {Key::kPythonId, "Python id"},
    {Key::kPythonParentId, "Python parent id"},
    {Key::kPythonThread, "Python thread"},
    {Key::kPythonModuleId, "Python module id"},
    {Key::kCallFrom, "CallFrom"},
    {Key::kAddress, "Addr"},
    {Key::kAllocationBytes, "Bytes"},
    {Key::kTotalAllocated, "Total Allocated"},
    {Key::kTotalReserved, "Total Reserved"},
    {Key::kBandwidth, "memory bandwidth (GB/s)"},
    {Key::kQueued, "queued"},
    {Key::kValue, "value"},
    {Key::kName, "name"},
    {Key::kUnfinished, "unfinished"},
    {Key::kCut, "cut"},
    {Key::kAsync, "async"},
    {Key::kOldInputDims, "Input dims"},
    {Key::kFaultKind, "NVML event type"},
    {Key::kXid, "Xid"},
    {Key::kRuns, "kernel runs"},
    {Key::kTotalTime, "total (ns)"},
    {Key::kShortestTime, "shortest (ns)"},
    {Key::kLongestTime, "longest (ns)"},
    {Key::kWaitsFor, "waits for"},
    {Key::kRunTime, "ran (us)"},
    {Key::kCoreWait, "waited for a core (us)"},
    {Key::kPageFaults, "page faults (estimated)"},
    {Key::kRequest, "request key"},
    {Key::kRequestKind, "request kind"},
    {Key::kRequestSize, "request size"},
    {Key::kStatus, "response status"},
    {Key::kFirstByte, "first byte (ns)"},
    {Key::kPreemptions, "times preempted"},
    {Key::kTraceId, "W3C trace id"},
    {Key::kParentId, "W3C parent id"},
    {Key::kTurnKind, "turn kind"},
    {Key::kTask, "task address"},
    {Key::kWaker, "woken by"},
    {Key::kReadyFor, "ready for (ns)"},
    {Key::kIsLast, "last turn"},
    {Key::kError, "ended by"},
    {Key::kMembers, "batch members"},
}};
static_assert(std::ranges::all_of(kSpellings, [](const Spelling& each) {
  return &each == &kSpellings[static_cast<size_t>(each.key)];
}));

constexpr std::string_view SpellingOf(Key key) {
  return static_cast<size_t>(key) < kKeys ? kSpellings[static_cast<size_t>(key)].text : "";
}

// An import looks up every key of every event, so the compiler lays out a table with a cheap hash.
constexpr size_t kSlots = 512;
constexpr size_t SlotOf(std::string_view text) {
  return (text.size() * 61 + static_cast<uint8_t>(text.front()) * 7 +
          static_cast<uint8_t>(text.back())) %
         kSlots;
}
constexpr std::array<Key, kSlots> kKeysBySlot = [] {
  std::array<Key, kSlots> keys{};
  for (const auto& [key, text] : kSpellings) {
    // An imported argument of that name is its writer's own.
    if (key == Key::kNamed || key == Key::kExtras) continue;
    size_t slot = SlotOf(text);
    while (keys[slot] != Key::kNamed) slot = (slot + 1) % kSlots;
    keys[slot] = key;
  }
  return keys;
}();

// Each as `, "key": `, since an export spends more on many short appends than on their bytes.
const std::array<std::string, kKeys>& Openings() {
  static const auto kOpenings = [] {
    std::array<std::string, kKeys> all;
    for (size_t key = 0; key < kKeys; ++key)
      all[key] = fmt::format(R"(, "{}": )", kSpellings[key].text);
    return all;
  }();
  return kOpenings;
}

constexpr std::string_view kComma = ", ";

// torch.profiler puts each of an op's input values in quotes, as Python prints it: "[2, 2]",
// "True".
bool PutPythonScalar(std::string_view text, ArgsBuilder& out) {
  int64_t number = 0;
  if (text == "True" || text == "False") {
    out.Put(text == "True");
  } else if (std::from_chars(text.begin(), text.end(), number).ec == std::errc() &&
             fmt::format_int(number).c_str() == text) {
    out.Put(number);
  } else {
    return false;
  }
  return true;
}

bool PutPythonValue(std::string_view text, ArgsBuilder& out) {
  if (!text.starts_with('[') || !text.ends_with(']')) return PutPythonScalar(text, out);
  bool is_typed = true;
  out.PutList([&] {
    const std::string_view items = text.substr(1, text.size() - 2);
    for (size_t at = 0; is_typed && !items.empty() && at <= items.size();) {
      const std::string_view item = items.substr(at, items.find(kComma, at) - at);
      is_typed = PutPythonScalar(item, out);
      at += item.size() + kComma.size();
    }
  });
  return is_typed;
}

void ReadInputValues(JsonScanner& json, ArgsBuilder& out) {
  ArgsBuilder read;
  ReadJson(json, read);
  const Value quoted = read.ValueAt(0);
  const size_t before = out.size();
  bool is_torchs = quoted.type() == Type::kList;
  out.Begin(Key::kInputValues).PutList([&] {
    for (const Value& item : quoted.items()) {
      is_torchs &= item.type() == Type::kText;
      const size_t place = out.size();
      if (PutPythonValue(item.text(), out)) continue;
      out.Truncate(place);
      out.Put(item);
    }
  });
  if (is_torchs) return;
  // Another writer's values would come back in quotes.
  out.Truncate(before);
  out.Add(SpellingOf(Key::kInputValues), quoted);
}

enum class Style { kJson, kPython };

// NOLINTBEGIN(misc-no-recursion): kMaxArgsDepth bounds it
template <typename AppendItem>
void AppendList(std::string& out, Value list, AppendItem append_item) {
  out += '[';
  bool is_first = true;
  for (const Value& item : list.items()) {
    if (!std::exchange(is_first, false)) (out += ',') += ' ';
    append_item(item);
  }
  out += ']';
}

void AppendValue(std::string& out, const Value& value, Style style) {
  switch (value.type()) {
    case Type::kConstant:
      if (const std::optional<bool> is_true = value.boolean()) {
        out +=
            style == Style::kJson ? (*is_true ? "true" : "false") : (*is_true ? "True" : "False");
      } else {
        out += "null";
      }
      return;
    case Type::kNatural:
    case Type::kNegative: {
      const fmt::format_int digits(value.integer().value_or(0));
      out.append(digits.data(), digits.size());
      return;
    }
    case Type::kReal: {
      const double number = value.real().value_or(0);
      out += std::isfinite(number) ? FormatReal(number) : fmt::format("\"{}\"", number);
      return;
    }
    case Type::kDigits:
      out += value.digits();
      return;
    case Type::kText:
      return AppendJsonString(out, value.text());
    case Type::kList:
      return AppendList(out, value, [&](const Value& item) { AppendValue(out, item, style); });
    case Type::kObject:
      AppendJson(out += '{', value.members());
      out += '}';
      return;
  }
}

void AppendValueOf(std::string& out, const Member& member) {
  if (member.key != Key::kInputValues) return AppendValue(out, member.value, Style::kJson);
  std::string printed;
  AppendList(out, member.value, [&](const Value& item) {
    if (item.type() == Type::kText) return AppendJsonString(out, item.text());
    printed.clear();
    AppendValue(printed, item, Style::kPython);
    AppendJsonString(out, printed);
  });
}
// NOLINTEND(misc-no-recursion)

}  // namespace

std::optional<std::string_view> SpellingOf(const Member& member) {
  if (static_cast<size_t>(member.key) >= kKeys) return std::nullopt;
  return member.key == Key::kNamed ? member.name : SpellingOf(member.key);
}

Key KeySpelled(std::string_view spelling) {
  if (spelling.empty()) return Key::kNamed;
  for (size_t slot = SlotOf(spelling);; slot = (slot + 1) % kSlots) {
    const Key key = kKeysBySlot[slot];
    if (key == Key::kNamed || SpellingOf(key) == spelling) return key;
  }
}

void PutScalar(const JsonScanner::Scalar& scalar, ArgsBuilder& out) {
  if (scalar.is_string) {
    out.Put(scalar.text);
  } else if (scalar.text.front() <= '9') {
    out.PutNumber(scalar.text);
  } else if (scalar.text == "null") {
    out.PutNull();
  } else {
    out.Put(scalar.text == "true");
  }
}

// NOLINTBEGIN(misc-no-recursion): the scanner's depth, and kMaxArgsDepth, bound it
void ReadJson(JsonScanner& json, ArgsBuilder& out) {
  if (json.IsAtScalar()) return PutScalar(json.ReadScalar(), out);
  if (json.Peek() == '[') {
    out.PutList([&] { json.ReadList([&] { ReadJson(json, out); }); });
    return;
  }
  out.PutObject([&] {
    json.ReadObject([&](const JsonScanner::Scalar& key) { ReadJson(json, out.Begin(key.text)); });
  });
}

void AppendJson(std::string& out, Args args) {
  const std::array<std::string, kKeys>& openings = Openings();
  size_t skipped = kComma.size();
  for (std::string_view rest = args.coded(); const Member member = Member::Take(rest);) {
    if (static_cast<size_t>(member.key) >= kKeys) continue;
    if (member.key == Key::kNamed) {
      AppendJsonString(out += kComma.substr(skipped), member.name);
      (out += ':') += ' ';
    } else {
      out.append(openings[static_cast<size_t>(member.key)], skipped);
    }
    skipped = 0;
    AppendValueOf(out, member);
  }
}
// NOLINTEND(misc-no-recursion)

void ReadJsonMember(Key key, std::string_view name, JsonScanner& json, ArgsBuilder& out) {
  if (key == Key::kInputValues) return ReadInputValues(json, out);
  ReadJson(json, key == Key::kNamed ? out.Begin(name) : out.Begin(key));
}

ParsedJson::ParsedJson(std::string_view text) {
  JsonScanner json;
  json.Reset(text);
  try {
    ReadJson(json, read_);
  } catch (const BadJson&) {
    read_.Clear();
  }
}

std::string JsonOf(Value value) {
  std::string json;
  if (value) AppendValue(json, value, Style::kJson);
  return json;
}

std::string JsonOf(const Member& member) {
  std::string json;
  AppendValueOf(json, member);
  return json;
}

std::string TextOrJson(Value value) {
  return value.type() == Type::kText ? std::string(value.text()) : JsonOf(value);
}

std::string ToJsonMembers(Args args) {
  std::string members;
  // Empty extras keep an argument that is named like them from being taken for them.
  if ((*args.begin()).name == SpellingOf(Key::kExtras)) {
    members = fmt::format(R"("{}": {{}}, )", SpellingOf(Key::kExtras));
  }
  AppendJson(members, args);
  return members;
}

std::optional<std::string> FromJsonMembers(std::string_view members) {
  std::string object;
  object.reserve(members.size() + 2);
  ((object += '{') += members) += '}';
  JsonScanner json;
  json.Reset(object, 1 + kMaxArgsDepth);
  ArgsBuilder out;
  try {
    json.ReadObject([&](const JsonScanner::Scalar& name) {
      const bool are_extras =
          out.size() == 0 && name.text == SpellingOf(Key::kExtras) && json.Peek() == '{';
      ReadJsonMember(are_extras ? Key::kExtras : KeySpelled(name.text), name.text, json, out);
    });
  } catch (const BadJson&) {
    return std::nullopt;
  }
  return json.consumed() == object.size() ? std::optional(out.Take()) : std::nullopt;
}

}  // namespace tracerd::model
