#include "daemon/decode/graph_values.h"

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

void PutText(std::string_view bytes, model::ArgsBuilder& out) {
  uint64_t all = 0;
  size_t at = 0;
  for (uint64_t word = 0; at + sizeof(word) <= bytes.size(); at += sizeof(word)) {
    std::memcpy(&word, bytes.data() + at, sizeof(word));
    all |= word;
  }
  for (const char byte : bytes.substr(at)) all |= static_cast<uint8_t>(byte);
  const bool is_ascii = (all & 0x8080808080808080) == 0;
  is_ascii ? out.Put(bytes) : out.Put(ToValidUtf8(bytes));
}

void PutNumbers(Words numbers, model::ArgsBuilder& out) {
  out.PutList([&] {
    for (const abi::Word number : numbers) out.Put(static_cast<int64_t>(number));
  });
}

}  // namespace

void GraphFormatter::AddInputs(Words words, model::ArgsBuilder& args) {
  const auto node = TakeAs<abi::GraphNode>(words);
  args.Add(model::Key::kScope, node.scope)
      .Add(model::Key::kTorchThread, node.thread)
      .Add(model::Key::kTorchForwardThread, node.forward_thread);
  PutText(Name(node.schema), args.Begin(model::Key::kOpSchema));
  AddValues(words, args.Begin(model::Key::kGraphInputs));
}

void GraphFormatter::AddOutputs(Words words, model::ArgsBuilder& args) {
  AddValues(words, args.Begin(model::Key::kGraphOutputs));
}

// This and the next two are flattened, as a call for each byte would be a fifth of the decoding.
[[gnu::flatten]] void GraphFormatter::AddValues(Words words, model::ArgsBuilder& args) {
  for (model::ArgsBuilder* each : {&lists_.values, &lists_.shapes, &lists_.strides, &types_})
    each->Clear();
  while (!words.empty() && types_.size() < kMaxTextBytes) {
    lists_.type.clear();
    AddValue(words, 0, lists_);
    PutText(lists_.type, types_);
  }
  args.PutObject([&] {
    args.Begin("values").PutListOf(lists_.values).Begin("shapes").PutListOf(lists_.shapes);
    args.Begin("types").PutListOf(types_).Begin("strides").PutListOf(lists_.strides);
  });
}

// NOLINTBEGIN(misc-no-recursion): kMaxValueDepth bounds it
[[gnu::flatten]] void GraphFormatter::AddValue(Words& words, int depth, Lists& out) {
  const auto head = TakeAs<abi::Word>(words);
  if (out.values.size() + out.type.size() > kMaxTextBytes) words = {};
  const abi::ValueKind kind = abi::KindOfValue(head);
  const size_t count = abi::CountOfInput(head);
  const std::string_view type = Name(abi::TypeOfInput(head)).substr(0, kMaxTypeBytes);
  out.type += type;
  if (kind == abi::ValueKind::kTensor) return AddTensor(words, count, out);
  if (kind == abi::ValueKind::kList && depth < abi::kMaxValueDepth) {
    const auto add_items = [&] {
      for (size_t i = 0; i < count && !words.empty(); ++i) {
        if (i != 0) out.type += ',';
        AddValue(words, depth + 1, out);
      }
    };
    out.type += '[';
    out.values.PutList([&] { out.shapes.PutList([&] { out.strides.PutList(add_items); }); });
    out.type += ']';
    return;
  }

  PutNumbers({}, out.shapes);
  PutNumbers({}, out.strides);
  if (kind == abi::ValueKind::kInt) {
    out.values.Put(TakeAs<int64_t>(words));
  } else if (kind == abi::ValueKind::kDouble) {
    out.values.Put(TakeAs<double>(words));
  } else if (kind == abi::ValueKind::kBool) {
    out.values.Put(count != 0);
  } else if (kind == abi::ValueKind::kText) {
    const Words text = Take(words, abi::WordsFor(count));
    out.values.Put(ToValidUtf8(
        {reinterpret_cast<const char*>(text.data()), std::min(count, text.size_bytes())}));
  } else {
    out.values.Put(std::string(1, '<').append(ToValidUtf8(type)).append(1, '>'));
  }
}
// NOLINTEND(misc-no-recursion)

[[gnu::flatten]] void GraphFormatter::AddTensor(Words& words, size_t dimensions, Lists& out) {
  const auto tensor = TakeAs<abi::GraphTensor>(words);
  const uint64_t identity = IdOf(tensor.identity);
  const uint64_t storage = IdOf(tensor.storage);
  out.values.PutList([&] {
    out.values.Put(identity).Put(storage).Put(tensor.offset).Put(tensor.elements);
    out.values.Put(tensor.element_bytes);
    PutText(Name(tensor.device).substr(0, kMaxTypeBytes), out.values);
  });
  PutNumbers(Take(words, dimensions), out.shapes);
  PutNumbers(Take(words, dimensions), out.strides);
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
