#include "daemon/decode/input_shapes.h"

#include "base/text.h"
#include "trace/model/args.h"

namespace tracerd::decode {
namespace {

using model::Key;
using Words = std::span<const abi::Word>;

abi::Word Take(Words& words) {
  const abi::Word first = words.front();
  words = words.subspan(1);
  return first;
}

// Calls `put_item` for as many items as `input` announces, if the words last.
template <typename PutItem>
void PutList(abi::Word input, const Words& rest, model::ArgsBuilder& out, PutItem put_item) {
  out.PutList([&] {
    for (uint32_t i = 0; i < abi::CountOfInput(input) && !rest.empty(); ++i) put_item();
  });
}

void PutDims(abi::Word input, Words& rest, model::ArgsBuilder& out) {
  PutList(input, rest, out, [&] { out.Put(static_cast<int64_t>(Take(rest))); });
}

// False, and nothing is put, if the input has no value.
bool PutScalars(abi::Word input, Words& rest, model::ArgsBuilder& out) {
  if (abi::CountOfInput(input) == 0 || rest.empty()) return false;
  const auto put = [&] {
    const auto value = static_cast<int64_t>(Take(rest));
    abi::TypeOfInput(input) == 0 ? out.Put(value) : out.Put(value != 0);
  };
  if (abi::KindOfInput(input) == abi::InputKind::kScalarList) {
    PutList(input, rest, out, put);
  } else {
    put();
    rest = rest.subspan(std::min<size_t>(abi::CountOfInput(input) - 1, rest.size()));
  }
  return true;
}

std::string TypeOf(abi::Word input, const DictionaryCopy& dictionary) {
  switch (abi::KindOfInput(input)) {
    case abi::InputKind::kScalar:
      return "Scalar";
    case abi::InputKind::kScalarList:
      return "ScalarList";
    case abi::InputKind::kTensorList:
      return "TensorList";
    case abi::InputKind::kTensor:
      return ToValidUtf8(dictionary.Name(abi::TypeOfInput(input)).substr(0, 128));
    default:
      return "";
  }
}

}  // namespace

std::string ArgsOfInputs(Words untrusted, const DictionaryCopy& dictionary) {
  model::ArgsBuilder dims;
  model::ArgsBuilder types;
  model::ArgsBuilder values;
  bool has_values = false;
  while (!untrusted.empty()) {
    const abi::Word input = Take(untrusted);
    const abi::InputKind kind = abi::KindOfInput(input);
    types.Put(TypeOf(input, dictionary));
    bool has_value = false;
    if (kind == abi::InputKind::kTensorList) {
      PutList(input, untrusted, dims, [&] { PutDims(Take(untrusted), untrusted, dims); });
    } else if (kind == abi::InputKind::kTensor) {
      PutDims(input, untrusted, dims);
    } else {
      dims.PutList([] {});
      has_value = PutScalars(input, untrusted, values);
    }
    if (!has_value) values.Put("");
    has_values |= has_value;
  }
  model::ArgsBuilder args;
  args.Begin(Key::kInputDims).PutListOf(dims).Begin(Key::kInputTypes).PutListOf(types);
  if (has_values) args.Begin(Key::kInputValues).PutListOf(values);
  return args.Take();
}

std::string ArgsOfCollective(const abi::Collective& untrusted, const DictionaryCopy& dictionary) {
  model::ArgsBuilder args;
  args.Add(Key::kInputElements, untrusted.input_elements);
  args.Add(Key::kOutputElements, untrusted.output_elements);
  for (const auto& [key, name] : {std::pair(Key::kCollectiveName, untrusted.name),
                                  {Key::kDtype, untrusted.type},
                                  {Key::kGroupName, untrusted.group},
                                  {Key::kBackend, untrusted.backend}}) {
    if (name != 0) args.Add(key, ToValidUtf8(dictionary.Name(name).substr(0, 256)));
  }
  for (const auto& [key, number] : {std::pair(Key::kSequence, untrusted.sequence),
                                    {Key::kGroupRank, untrusted.rank},
                                    {Key::kGroupSize, untrusted.group_size}}) {
    if (number >= 0) args.Add(key, number);
  }
  return args.Take();
}

}  // namespace tracerd::decode
