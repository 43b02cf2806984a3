#include "trace/store/args_column.h"

#include <array>

#include "trace/model/args.h"
#include "trace/store/block_io.h"
#include "trace/store/columns.h"

namespace tracerd::store::trd {
namespace {

using model::Key;

// Part of the format: a change needs a new column.
constexpr std::array<bool, 256> kCountsUp = [] {
  std::array<bool, 256> counts{};
  for (const Key key : {Key::kSequence, Key::kWaitOnCorrelation, Key::kCorrelation,
                        Key::kExternalId, Key::kRecordFunctionId, Key::kEventIndex,
                        Key::kAutogradSequence, Key::kPythonId, Key::kPythonParentId}) {
    counts[static_cast<size_t>(key)] = true;
  }
  return counts;
}();

class IdDeltas {
 public:
  template <bool kEncodes>
  void Apply(std::span<char> args) {
    for (std::string_view rest(args.data(), args.size()); !rest.empty();) {
      const model::Member member = model::Member::Take(rest);
      if (!member) return;
      const auto key = static_cast<size_t>(member.key);
      const size_t bytes = member.value.coded().size() - 1;
      if (!kCountsUp[key] || member.value.type() != model::Type::kNatural || bytes == 0) continue;
      const std::span<char> varint = args.subspan(args.size() - rest.size() - bytes, bytes);
      const uint64_t read = Read(varint);
      Write(kEncodes ? read - last_[key] : read + last_[key], varint);
      last_[key] = kEncodes ? read : Read(varint);
    }
  }

 private:
  static uint64_t Read(std::span<const char> varint) {
    uint64_t number = 0;
    for (size_t i = 0; i < varint.size(); ++i) number |= (varint[i] & uint64_t{0x7f}) << 7 * i;
    return number;
  }

  static void Write(uint64_t number, std::span<char> varint) {
    for (char& byte : varint) {
      byte = static_cast<char>((byte & 0x80) | (number & 0x7f));
      number >>= 7;
    }
  }

  std::array<uint64_t, kCountsUp.size()> last_{};
};

}  // namespace

std::string EncodeArgsColumn(uint8_t id, std::span<const std::string> args) {
  if (args.empty()) return "";
  std::string strings = EncodeStrings(args);
  if (id == kArgsColumn) {
    IdDeltas deltas;
    size_t at = 0;
    for (const std::string& each : args) {
      while (static_cast<uint8_t>(strings[at]) >= 0x80) ++at;  // its length comes first
      ++at;
      deltas.Apply<true>(std::span(strings).subspan(at, each.size()));
      at += each.size();
    }
  }
  strings.insert(
      0,
      std::string(1, static_cast<char>(id)).append(BytesOf(static_cast<uint32_t>(strings.size()))));
  return strings;
}

bool DecodeArgsColumn(uint8_t id, std::string_view bytes, std::vector<std::string>& append_to) {
  const size_t first = append_to.size();
  if (!DecodeStrings(bytes, append_to)) return false;
  if (id != kArgsColumn) return true;
  IdDeltas deltas;
  for (std::string& each : std::span(append_to).subspan(first)) deltas.Apply<false>(each);
  return true;
}

}  // namespace tracerd::store::trd
