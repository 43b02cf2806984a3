#include "daemon/decode/attributes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "base/text.h"
#include "trace/model/args_json.h"

namespace tracerd::decode {
namespace {

using abi::AttributeKind;
using enum model::Key;

constexpr size_t kMaxKeyBytes = 64;

// An export gives these to a span, or an import takes them as facts about it. An attribute that is
// spelled like one gets an underscore at its end.
constexpr std::array kReservedKeys = {kExtras,
                                      kCorrelation,
                                      kExternalId,
                                      kRecordFunctionId,
                                      kDebugHandle,
                                      kAutogradSequence,
                                      kForwardThread,
                                      kCallStack,
                                      kStackTrace,
                                      kNodeName,
                                      kModuleHierarchy,
                                      kUnfinished,
                                      kCut,
                                      kAsync};

std::string NameOfKey(std::string_view given) {
  const std::string name = ToValidUtf8(given.substr(0, kMaxKeyBytes));
  return std::ranges::count(kReservedKeys, model::KeySpelled(name)) != 0 ? name + '_' : name;
}

// The words of value that follow `first`. Nothing if it is of no known kind, or too long.
std::optional<size_t> WordsAfter(abi::Word first) {
  switch (abi::KindOfAttribute(first)) {
    case AttributeKind::kBool:
      return 0;
    case AttributeKind::kInt:
    case AttributeKind::kUnsigned:
    case AttributeKind::kDouble:
      return 1;
    case AttributeKind::kText:
      if (abi::CountOfInput(first) > abi::kMaxAttributeTextBytes) break;
      return abi::WordsFor(abi::CountOfInput(first));
  }
  return std::nullopt;
}

void PutValue(abi::Word first, const abi::Word* value, model::ArgsBuilder& args) {
  switch (abi::KindOfAttribute(first)) {
    case AttributeKind::kBool:
      args.Put(abi::CountOfInput(first) != 0);
      break;
    case AttributeKind::kInt:
      args.Put(static_cast<int64_t>(*value));
      break;
    case AttributeKind::kUnsigned:
      args.Put(*value);
      break;
    case AttributeKind::kDouble:
      args.Put(std::bit_cast<double>(*value));
      break;
    case AttributeKind::kText:
      args.Put(ToValidUtf8({reinterpret_cast<const char*>(value), abi::CountOfInput(first)}));
      break;
  }
}

}  // namespace

std::string ArgsOfAttributes(std::span<const abi::Word> untrusted, const DictionaryCopy& dictionary,
                             bool& is_cut) {
  model::ArgsBuilder args;
  for (size_t count = 0; count < abi::kMaxAttributes && !untrusted.empty(); ++count) {
    const abi::Word first = untrusted.front();
    const std::optional<size_t> words = WordsAfter(first);
    if (!words || *words >= untrusted.size()) break;
    const std::string_view key = dictionary.Name(abi::TypeOfInput(first));
    is_cut |= key.size() > kMaxKeyBytes;
    if (const std::string name = NameOfKey(key); !args.args().Named(name))
      PutValue(first, untrusted.data() + 1, args.Begin(name));
    untrusted = untrusted.subspan(1 + *words);
  }
  is_cut |= !untrusted.empty();
  return args.Take();
}

}  // namespace tracerd::decode
