#include "trace/import/pickle.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <variant>
#include <vector>

#include "base/text.h"

namespace tracerd::importer {
namespace {

constexpr size_t kMostValues = size_t{1} << 22;
// A pickle can refer to one value many times, so what it stands for has a limit of its own.
constexpr size_t kMostExpandedBytes = size_t{128} << 20;

// The opcodes of protocols 2 to 5 that only build data, by their names in Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2,
  kTuple3,
  kNewTrue,
  kNewFalse,
  kLong1,
  kShortBinUnicode = 0x8c,
  kMemoize = 0x94,
  kFrame,
};

struct Refusal {
  std::string reason;
};

using Id = uint32_t;
struct Container {
  bool is_dict = false;
  std::vector<Id> items;  // of a dictionary: keys and values in turn
};
using Node = std::variant<std::monostate, bool, int64_t, double, std::string_view, Container>;

// Every method may throw a Refusal.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : size_(bytes.size()), rest_(bytes) {}

  Id Run() {
    while (true) {
      const auto opcode = static_cast<Opcode>(TakeNumber(1));
      if (opcode == kStop) return Top();
      Apply(opcode);
    }
  }

  void Put(Id id, int depth, model::ArgsBuilder& out) const {  // NOLINT(misc-no-recursion)
    if (depth >= model::kMaxArgsDepth / 2) throw Refusal{"it nests too deep, or holds itself"};
    if (out.size() > kMostExpandedBytes)
      throw Refusal{"it stands for more than " + FormatBytes(kMostExpandedBytes)};
    const auto* container = std::get_if<Container>(&nodes_[id]);
    if (container == nullptr) return PutScalar(nodes_[id], out);
    const std::vector<Id>& items = container->items;
    const auto fill = [&] {  // NOLINT(misc-no-recursion): the depth is bounded
      for (size_t i = 0; i < items.size(); ++i) {
        if (container->is_dict) out.Begin(KeyText(nodes_[items[i++]]));
        Put(items[i], depth + 1, out);
      }
    };
    container->is_dict ? out.PutObject(fill) : out.PutList(fill);
  }

 private:
  static std::string KeyText(const Node& key) {
    if (const auto* text = std::get_if<std::string_view>(&key)) return ToValidUtf8(*text);
    const auto* number = std::get_if<int64_t>(&key);
    return number != nullptr ? std::to_string(*number) : "";
  }

  static void PutScalar(const Node& node, model::ArgsBuilder& out) {
    const auto* real = std::get_if<double>(&node);
    if (const auto* text = std::get_if<std::string_view>(&node)) {
      out.Put(ToValidUtf8(*text));
    } else if (const auto* number = std::get_if<int64_t>(&node)) {
      out.Put(*number);
    } else if (const auto* truth = std::get_if<bool>(&node)) {
      out.Put(*truth);
    } else if (real != nullptr && std::isfinite(*real)) {
      out.Put(*real);
    } else {
      out.PutNull();
    }
  }

  void Apply(Opcode opcode) {
    switch (opcode) {
      case kProto:
      case kFrame:
        Take(opcode == kProto ? 1 : 8);
        return;
      case kMark:
        if (marks_.size() == kMostValues) Damaged();
        return marks_.push_back(stack_.size());
      case kNone:
        return Push({});
      case kNewTrue:
      case kNewFalse:
        return Push(opcode == kNewTrue);
      case kBinInt1:
      case kBinInt2:
        return Push(static_cast<int64_t>(TakeNumber(opcode == kBinInt1 ? 1 : 2)));
      case kBinInt:
        return Push(TakeSigned(4));
      case kLong1:
        return Push(TakeSigned(TakeNumber(1)));
      case kBinFloat:
        return Push(std::bit_cast<double>(__builtin_bswap64(TakeNumber(8))));
      case kShortBinUnicode:
      case kShortBinBytes:
        return Push(Take(TakeNumber(1)));
      case kBinUnicode:
      case kBinBytes:
        return Push(Take(TakeNumber(4)));
      case kEmptyDict:
      case kEmptyList:
      case kEmptyTuple:
        return Push(Container{opcode == kEmptyDict, {}});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Push(Container{false, Pop(opcode - kTuple1 + 1)});
      case kTuple:
        return Push(Container{false, PopToMark()});
      case kAppend:
      case kAppends:
        return Extend(false, opcode == kAppend ? Pop(1) : PopToMark());
      case kSetItem:
      case kSetItems:
        return Extend(true, opcode == kSetItem ? Pop(2) : PopToMark());
      case kBinPut:
      case kLongBinPut:
        return Remember(TakeNumber(opcode == kBinPut ? 1 : 4));
      case kMemoize:
        return Remember(memo_.size());
      case kBinGet:
      case kLongBinGet:
        return Recall(TakeNumber(opcode == kBinGet ? 1 : 4));
      default:
        throw Refusal{fmt::format("at byte {} the pickle holds something other than plain data",
                                  size_ - rest_.size() - 1)};
    }
  }

  [[noreturn]] void Damaged() const {
    throw Refusal{fmt::format("the pickle is damaged at byte {}", size_ - rest_.size())};
  }

  std::string_view Take(size_t size) {
    if (size > rest_.size()) throw Refusal{"the pickle is cut short"};
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  // Little-endian.
  uint64_t TakeNumber(size_t size) {
    uint64_t number = 0;
    const std::string_view bytes = Take(size);
    for (size_t i = size; i-- > 0;) number = number << 8 | static_cast<uint8_t>(bytes[i]);
    return number;
  }

  // One that needs more than 64 bits is None.
  Node TakeSigned(size_t size) {
    const uint64_t number = TakeNumber(size);
    if (size > sizeof(number)) return {};
    const size_t unused = size == 0 ? 0 : 8 * (sizeof(number) - size);
    return static_cast<int64_t>(number << unused) >> unused;
  }

  void Count() {
    if (++values_ > kMostValues)
      throw Refusal{"the pickle has more than " + Plural(kMostValues, "value")};
  }

  void Push(Node node) {
    Count();
    stack_.push_back(nodes_.size());
    nodes_.push_back(std::move(node));
  }

  Id Top() const {
    if (stack_.empty()) Damaged();
    return stack_.back();
  }

  std::vector<Id> Pop(size_t count) {
    if (count > stack_.size()) Damaged();
    std::vector<Id> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Id> PopToMark() {
    if (marks_.empty()) Damaged();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return Pop(stack_.size() - mark);
  }

  void Extend(bool is_dict, const std::vector<Id>& items) {
    auto* container = std::get_if<Container>(&nodes_[Top()]);
    if (container == nullptr || container->is_dict != is_dict || (is_dict && items.size() % 2 != 0))
      Damaged();
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t slot) {
    if (memo_.size() == kMostValues) Damaged();
    memo_[slot] = Top();
  }

  void Recall(uint64_t slot) {
    const auto known = memo_.find(slot);
    if (known == memo_.end()) Damaged();
    Count();
    stack_.push_back(known->second);
  }

  size_t size_;
  std::string_view rest_;
  std::vector<Node> nodes_;
  std::vector<Id> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, Id> memo_;
  size_t values_ = 0;
};

}  // namespace

absl::Status ReadPickle(std::string_view bytes, model::ArgsBuilder& out) {
  try {
    Unpickler unpickler(bytes);
    unpickler.Put(unpickler.Run(), 0, out);
    return absl::OkStatus();
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.reason);
  }
}

}  // namespace tracerd::importer
