#include "agent/core/attributes.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tracerd::agent {
namespace {

using abi::AttributeKind;

static_assert(TRACERD_MAX_ATTRIBUTES == abi::kMaxAttributes &&
              TRACERD_MAX_TEXT_BYTES == abi::kMaxAttributeTextBytes);

Attributes Kept(Attributes all) { return all.first(std::min(all.size(), abi::kMaxAttributes)); }

// A long text ends before the character that does not fit.
std::string_view TextOf(const tracerd_attribute& attribute) {
  if (attribute.text == nullptr) return {};
  if (attribute.length <= abi::kMaxAttributeTextBytes) return {attribute.text, attribute.length};
  size_t length = abi::kMaxAttributeTextBytes;
  for (int i = 0; i < 3 && (attribute.text[length] & 0xc0) == 0x80; ++i) --length;
  return {attribute.text, length};
}

// 0 for a type that this agent does not know.
uint32_t WordsOf(const tracerd_attribute& attribute) {
  switch (attribute.type) {
    case TRACERD_TYPE_BOOL:
      return 1;
    case TRACERD_TYPE_INT:
    case TRACERD_TYPE_UINT:
    case TRACERD_TYPE_DOUBLE:
      return 2;
    case TRACERD_TYPE_TEXT:
      return 1 + abi::WordsFor(TextOf(attribute).size());
    default:
      return 0;
  }
}

// Returns whether all of the value went into `words`.
bool Fill(std::span<abi::Word> words, const tracerd_attribute& attribute) {
  const auto begin = [&](AttributeKind kind, size_t count = 0) {
    words[0] = abi::PackAttribute(kind, count, attribute.key);
  };
  if (attribute.type == TRACERD_TYPE_TEXT) {
    const std::string_view text = TextOf(attribute);
    words.back() = 0;
    begin(AttributeKind::kText, text.size());
    text.copy(reinterpret_cast<char*>(words.data() + 1), words.size_bytes() - sizeof(abi::Word));
    return attribute.text == nullptr || text.size() == attribute.length;
  }
  if (attribute.type == TRACERD_TYPE_BOOL) {
    begin(AttributeKind::kBool, attribute.integer != 0 ? 1 : 0);
  } else if (attribute.type == TRACERD_TYPE_DOUBLE) {
    begin(AttributeKind::kDouble);
    words.back() = std::bit_cast<abi::Word>(attribute.real);
  } else {
    begin(attribute.type == TRACERD_TYPE_INT ? AttributeKind::kInt : AttributeKind::kUnsigned);
    words.back() = attribute.integer;
  }
  return true;
}

}  // namespace

Attributes UnpackAttributes(std::string_view packed, AttributeBuffer& buffer) {
  constexpr size_t kHeadBytes = offsetof(tracerd_attribute, real);
  static_assert(kHeadBytes == 16);
  size_t count = 0;
  while (count < buffer.size() && packed.size() >= kHeadBytes) {
    tracerd_attribute& attribute = buffer[count++];
    std::memcpy(&attribute, packed.data(), kHeadBytes);
    packed.remove_prefix(kHeadBytes);
    attribute.real = std::bit_cast<double>(attribute.integer);
    attribute.text = packed.data();
    attribute.length = attribute.type == TRACERD_TYPE_TEXT
                           ? std::min<size_t>(attribute.integer, packed.size())
                           : 0;
    packed.remove_prefix(attribute.length);
  }
  return {buffer.data(), count};
}

uint32_t WordsOfAttributes(Attributes attributes) {
  if (attributes.empty()) return 0;
  uint32_t words = 2;
  for (const tracerd_attribute& attribute : Kept(attributes)) words += WordsOf(attribute);
  return words;
}

void FillAttributes(std::span<abi::Word> record, uint64_t key, Attributes attributes) {
  bool is_whole = attributes.size() <= abi::kMaxAttributes;
  std::span<abi::Word> rest = record.subspan(2);
  for (const tracerd_attribute& attribute : Kept(attributes)) {
    const uint32_t words = WordsOf(attribute);
    // The length differs from the one measured only if the caller is changing it meanwhile.
    const bool fits = words != 0 && words <= rest.size();
    is_whole &= fits && Fill(rest.first(words), attribute);
    if (fits) rest = rest.subspan(words);
  }
  std::ranges::fill(rest, 0);
  record[0] = abi::PackHead(abi::RecordType::kAttributes, record.size(),
                            is_whole ? 0 : abi::kAttributesCut);
  record[1] = key;
}

}  // namespace tracerd::agent
