#include "daemon/input_shapes.h"

#include "trace/base/text.h"

namespace tracerd {
namespace {

using Words = std::span<const abi::Word>;

abi::Word Take(Words& words) {
  const abi::Word first = words.front();
  words = words.subspan(1);
  return first;
}

// Appends "[...]", with `append_item` called for as many items as `input` announces.
template <typename AppendItem>
void AppendList(abi::Word input, const Words& rest, std::string& out, AppendItem append_item) {
  out += '[';
  for (uint32_t i = 0; i < abi::CountOfInput(input) && !rest.empty(); ++i) {
    if (i != 0) out += ", ";
    append_item();
  }
  out += ']';
}

void AppendDims(abi::Word input, Words& rest, std::string& out) {
  AppendList(input, rest, out, [&] { out += std::to_string(static_cast<int64_t>(Take(rest))); });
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

std::string FormatInputs(Words untrusted, const DictionaryCopy& dictionary) {
  std::string dims;
  std::string types;
  for (const char* separator = ""; !untrusted.empty(); separator = ", ") {
    const abi::Word input = Take(untrusted);
    AppendJsonString(types += separator, TypeOf(input, dictionary));
    dims += separator;
    if (abi::KindOfInput(input) == abi::InputKind::kTensorList) {
      AppendList(input, untrusted, dims, [&] { AppendDims(Take(untrusted), untrusted, dims); });
    } else {
      AppendDims(input, untrusted, dims);
    }
  }
  return "\"Input Dims\": [" + dims + "], \"Input type\": [" + types + "]";
}

}  // namespace tracerd
