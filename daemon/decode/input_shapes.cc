#include "daemon/decode/input_shapes.h"

#include <fmt/format.h>

#include "base/text.h"

namespace tracerd::decode {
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

std::string FormatScalars(abi::Word input, Words& rest) {
  if (abi::CountOfInput(input) == 0) return "";
  std::string list;
  AppendList(input, rest, list, [&] {
    const auto value = static_cast<int64_t>(Take(rest));
    list += abi::TypeOfInput(input) == 0 ? std::to_string(value) : value != 0 ? "True" : "False";
  });
  const bool is_list = abi::KindOfInput(input) == abi::InputKind::kScalarList;
  return is_list ? list : list.substr(1, list.size() - 2);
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
  std::string values;
  bool has_values = false;
  for (const char* separator = ""; !untrusted.empty(); separator = ", ") {
    const abi::Word input = Take(untrusted);
    const abi::InputKind kind = abi::KindOfInput(input);
    AppendJsonString(types += separator, TypeOf(input, dictionary));
    dims += separator;
    std::string value;
    if (kind == abi::InputKind::kTensorList) {
      AppendList(input, untrusted, dims, [&] { AppendDims(Take(untrusted), untrusted, dims); });
    } else if (kind == abi::InputKind::kTensor) {
      AppendDims(input, untrusted, dims);
    } else {
      dims += "[]";
      value = FormatScalars(input, untrusted);
    }
    has_values |= !value.empty();
    AppendJsonString(values += separator, value);
  }
  return "\"Input Dims\": [" + dims + "], \"Input type\": [" + types + "]" +
         (has_values ? ", \"Concrete Inputs\": [" + values + "]" : "");
}

std::string FormatCollective(const abi::Collective& untrusted, const DictionaryCopy& dictionary) {
  std::string args = fmt::format(R"("In msg nelems": {}, "Out msg nelems": {})",
                                 untrusted.input_elements, untrusted.output_elements);
  for (const auto& [key, name] : {std::pair("Collective name", untrusted.name),
                                  {"dtype", untrusted.type},
                                  {"Process Group Name", untrusted.group},
                                  {"Backend", untrusted.backend}}) {
    if (name == 0) continue;
    AppendJsonString(args += fmt::format(", \"{}\": ", key),
                     ToValidUtf8(dictionary.Name(name).substr(0, 256)));
  }
  for (const auto& [key, number] : {std::pair("Seq", untrusted.sequence),
                                    {"Rank", untrusted.rank},
                                    {"Group size", untrusted.group_size}}) {
    if (number >= 0) args += fmt::format(", \"{}\": {}", key, number);
  }
  return args;
}

}  // namespace tracerd::decode
