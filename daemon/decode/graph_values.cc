#include "daemon/decode/graph_values.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/text.h"

namespace tracerd::decode {
namespace {

using Words = GraphFormatter::Words;

constexpr size_t kMaxAddresses = 1U << 22;
constexpr size_t kMaxTypeBytes = 128;
// The agent's largest list of values comes to far less. A word can also name a long type.
constexpr size_t kMaxTextBytes = size_t{4} << 20;

// Fewer if the words run out.
Words Take(Words& words, size_t count) {
  const Words taken = words.first(std::min(count, words.size()));
  words = words.subspan(taken.size());
  return taken;
}

template <typename Struct>
Struct TakeAs(Words& words) {
  Struct value{};
  const Words taken = Take(words, abi::WordsFor(sizeof(value)));
  if (!taken.empty()) std::memcpy(&value, taken.data(), taken.size_bytes());
  return value;
}

void AppendNumber(int64_t number, std::string& out) {
  const fmt::format_int digits(number);
  out.append(digits.data(), digits.size());
}

void AppendNumbers(Words numbers, std::string& out) {
  out += '[';
  for (const abi::Word& number : numbers) {
    if (&number != numbers.data()) out += ", ";
    AppendNumber(static_cast<int64_t>(number), out);
  }
  out += ']';
}

void AppendDouble(double number, std::string& out) {
  const std::string text = fmt::format("{}", number);
  if (!std::isfinite(number)) return AppendJsonString(out, text);
  out.append(text).append(text.find_first_of(".e") == std::string::npos ? ".0" : "");
}

}  // namespace

void GraphFormatter::AddInputs(Words words, std::string& args) {
  const auto node = TakeAs<abi::GraphNode>(words);
  args += fmt::format(R"({}"Scope": {}, "Torch thread": {}, "Torch fwd thread": {}, "Op schema": )",
                      args.empty() ? "" : ", ", node.scope, node.thread, node.forward_thread);
  AppendJsonString(args, ToValidUtf8(Name(node.schema)));
  AddValues(words, args += R"(, "Inputs": )");
}

void GraphFormatter::AddOutputs(Words words, std::string& args) {
  AddValues(words, args += args.empty() ? R"("Outputs": )" : R"(, "Outputs": )");
}

void GraphFormatter::AddValues(Words words, std::string& args) {
  Lists lists;
  std::string types;
  for (const char* separator = ""; !words.empty() && types.size() < kMaxTextBytes;
       separator = ", ") {
    for (std::string* list : {&lists.values, &lists.shapes, &lists.strides, &types})
      *list += separator;
    lists.type.clear();
    AddValue(words, 0, lists);
    AppendJsonString(types, ToValidUtf8(lists.type));
  }
  args.append(R"({"values": [)")
      .append(lists.values)
      .append(R"(], "shapes": [)")
      .append(lists.shapes);
  args.append(R"(], "types": [)").append(types).append(R"(], "strides": [)").append(lists.strides);
  args += "]}";
}

// NOLINTNEXTLINE(misc-no-recursion): kMaxValueDepth bounds it
void GraphFormatter::AddValue(Words& words, int depth, Lists& out) {
  const auto head = TakeAs<abi::Word>(words);
  if (out.values.size() + out.type.size() > kMaxTextBytes) words = {};
  const abi::ValueKind kind = abi::KindOfValue(head);
  const size_t count = abi::CountOfInput(head);
  const std::string_view type = Name(abi::TypeOfInput(head)).substr(0, kMaxTypeBytes);
  out.type += type;
  if (kind == abi::ValueKind::kTensor) return AddTensor(words, count, out);
  if (kind == abi::ValueKind::kList && depth < abi::kMaxValueDepth) {
    const auto add = [&](const char* text, const char* to_type) {
      for (std::string* list : {&out.values, &out.shapes, &out.strides}) *list += text;
      out.type += to_type;
    };
    add("[", "[");
    for (size_t i = 0; i < count && !words.empty(); ++i) {
      if (i != 0) add(", ", ",");
      AddValue(words, depth + 1, out);
    }
    return add("]", "]");
  }

  out.shapes += "[]";
  out.strides += "[]";
  if (kind == abi::ValueKind::kInt) {
    AppendNumber(TakeAs<int64_t>(words), out.values);
  } else if (kind == abi::ValueKind::kDouble) {
    AppendDouble(TakeAs<double>(words), out.values);
  } else if (kind == abi::ValueKind::kBool) {
    out.values += count != 0 ? "true" : "false";
  } else if (kind == abi::ValueKind::kText) {
    const Words text = Take(words, abi::WordsFor(count));
    AppendJsonString(out.values, ToValidUtf8({reinterpret_cast<const char*>(text.data()),
                                              std::min(count, text.size_bytes())}));
  } else {
    AppendJsonString(out.values, "<" + ToValidUtf8(type) + ">");
  }
}

void GraphFormatter::AddTensor(Words& words, size_t dimensions, Lists& out) {
  const auto tensor = TakeAs<abi::GraphTensor>(words);
  const auto identity = static_cast<int64_t>(IdOf(tensor.identity));
  const auto storage = static_cast<int64_t>(IdOf(tensor.storage));
  out.values += '[';
  for (const int64_t number :
       {identity, storage, tensor.offset, tensor.elements, int64_t{tensor.element_bytes}}) {
    AppendNumber(number, out.values);
    out.values += ", ";
  }
  AppendJsonString(out.values, ToValidUtf8(Name(tensor.device).substr(0, kMaxTypeBytes)));
  out.values += ']';
  AppendNumbers(Take(words, dimensions), out.shapes);
  AppendNumbers(Take(words, dimensions), out.strides);
}

std::string_view GraphFormatter::Name(uint32_t id) const {
  return id != 0 ? dictionary_.Name(id) : "";
}

// Even, because an export gives the odd ids to nodes. An id recurs when its address does.
uint64_t GraphFormatter::IdOf(uint64_t address) {
  if (address == 0) return 0;
  if (ids_.size() >= kMaxAddresses) ids_.clear();
  uint64_t& id = ids_[address];
  return id != 0 ? id : id = last_id_ += 2;
}

}  // namespace tracerd::decode
