// An event's typed arguments: how they are coded, read and built.
//
// The coding is stored in files. Arguments are a series of members, each a key and then a value.
// A key is one byte: a Key, or 0 and then a text value that holds its name. A value begins with a
// byte that has its Type in the top three bits and a count in the other five. If those are all set,
// the count follows as a varint instead.
//
//   type        count            then
//   kConstant   0, 1 or 2        nothing: null, false or true
//   kNatural    the number       nothing
//   kNegative   -1 less it       nothing
//   kReal       8                a double
//   kDigits     bytes            a JSON number that neither int64 nor double would write the same
//   kText       bytes            UTF-8
//   kList       bytes            values
//   kObject     bytes            members
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tracerd::model {

// Stored in files: only append. model/args_json.cc has their spellings.
enum class Key : uint8_t {
  kNamed,  // any other key, and every attribute that a user gave
  // Always first: an object with the keys of an imported event that the model has no place for.
  kExtras,
  // Ops. These four are lists, with an item for each input.
  kInputDims,
  kInputTypes,
  kInputStrides,
  kInputValues,  // whole numbers, booleans or lists of them; anything else as text
  // The execution graph.
  kScope,
  kTorchThread,
  kTorchForwardThread,
  kOpSchema,
  kGraphInputs,
  kGraphOutputs,
  // Collectives.
  kCollectiveName,
  kGroupName,
  kGroupSize,
  kGroupRank,
  kSequence,
  kBackend,
  kInputElements,
  kOutputElements,
  kDtype,
  // CUDA calls, device work and waits.
  kCallbackId,
  kDevice,
  kContext,
  kStream,
  kGraph,
  kGraphNode,
  kBytes,
  kRegisters,
  kSharedMemory,
  kGrid,
  kBlock,
  kBlocksPerSm,
  kWarpsPerSm,
  kOccupancy,
  kWaitKind,
  kWaitOnEvent,
  kWaitOnStream,
  kWaitOnCorrelation,
  // Memory.
  kDeviceType,
  kDeviceId,
  kGeneration,  // of a garbage collection
  // A recorded event has these in its own fields, so only imported and exported ones have the keys.
  kCorrelation,
  kExternalId,
  kRecordFunctionId,
  kEventIndex,
  kDebugHandle,
  kAutogradSequence,
  kForwardThread,
  kCallStack,
  kStackTrace,
  kNodeName,
  kModuleHierarchy,
  kModel,
  kModulePath,
  kPythonId,
  kPythonParentId,
  kPythonThread,
  kPythonModuleId,
  kCallFrom,
  kAddress,
  kAllocationBytes,
  kTotalAllocated,
  kTotalReserved,
  kBandwidth,
  kQueued,
  kValue,
  kName,
  kUnfinished,
  kCut,
  kAsync,
  kOldInputDims,  // kInputDims, as torch spelled it until 2021
  // A GPU's fault.
  kFaultKind,
  kXid,
  // A kernel's statistics. The times are nanoseconds.
  kRuns,
  kTotalTime,
  kShortestTime,
  kLongestTime,
  // A run of samples. See model/thread_states.h.
  kWaitsFor,
  kRunTime,
  kCoreWait,
  kPageFaults,
  // A server's events. See model/serving.h.
  kRequest,
  kRequestKind,
  kRequestSize,
  kStatus,
  kFirstByte,
  kPreemptions,
  kTraceId,
  kParentId,
  kTurnKind,
  kTask,
  kWaker,
  kReadyFor,
  kIsLast,
  kError,
  kMembers,
};
inline constexpr size_t kKeys = static_cast<size_t>(Key::kMembers) + 1;

// Stored in files.
enum class Type : uint8_t { kConstant, kNatural, kNegative, kReal, kDigits, kText, kList, kObject };

// Lists and objects nest no deeper.
inline constexpr int kMaxArgsDepth = 64;

// The values or members in some coded bytes, which must outlive it.
template <typename Element>
class CodedRange {
 public:
  class Iterator {
   public:
    using value_type = Element;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(std::string_view coded) : rest_(coded), element_(Element::Take(rest_)) {}

    const Element& operator*() const { return element_; }
    Iterator& operator++() {
      element_ = Element::Take(rest_);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !element_; }

   private:
    std::string_view rest_;
    Element element_;
  };

  CodedRange() = default;
  explicit CodedRange(std::string_view coded) : coded_(coded) {}

  Iterator begin() const { return Iterator(coded_); }
  std::default_sentinel_t end() const { return {}; }
  bool empty() const { return coded_.empty(); }
  std::string_view coded() const { return coded_; }

 private:
  std::string_view coded_;
};

class Args;

// A view of one value. It is false if absent, and then every accessor gives nothing.
class Value {
 public:
  // Removes the value that `coded` starts with. Absent if there is no whole one.
  static Value Take(std::string_view& coded);

  explicit operator bool() const { return !coded_.empty(); }
  Type type() const { return type_; }
  // Equal values have equal bytes.
  std::string_view coded() const { return coded_; }

  std::optional<bool> boolean() const {
    return type_ == Type::kConstant && count_ != 0 ? std::optional(count_ == 2) : std::nullopt;
  }
  // Also of a whole real, or of a number in quotes.
  std::optional<int64_t> integer() const;
  // Of any number, also one in quotes.
  std::optional<double> real() const;
  std::string_view digits() const { return BodyIf(Type::kDigits); }
  std::string_view text() const { return BodyIf(Type::kText); }
  CodedRange<Value> items() const { return CodedRange<Value>(BodyIf(Type::kList)); }
  // A list's item.
  Value operator[](size_t index) const;
  Args members() const;

 private:
  friend class ArgsBuilder;
  friend class Args;
  static constexpr uint8_t kTypeShift = 5;
  static constexpr uint8_t kLongCount = (1U << kTypeShift) - 1;

  std::string_view BodyIf(Type type) const {
    return type_ == type ? std::string_view(coded_.end() - count_, count_) : std::string_view();
  }
  bool IsValid(int depth) const;

  std::string_view coded_;
  uint64_t count_ = 0;
  Type type_ = Type::kConstant;
};

struct Member {
  // Removes the member that `coded` starts with. False if there is no whole one.
  static Member Take(std::string_view& coded);
  explicit operator bool() const { return static_cast<bool>(value); }

  Key key = Key::kNamed;
  std::string_view name;  // if kNamed
  Value value;
};

// A view of an event's arguments, or of an object's members, in their order.
class Args : public CodedRange<Member> {
 public:
  using CodedRange::CodedRange;

  Value operator[](Key key) const;
  // Never finds a Key, however that is spelled.
  Value Named(std::string_view name) const;
  // The members of kExtras, and all the others.
  Args extras() const;
  Args WithoutExtras() const;

  // For bytes from a file: whether they are whole members, nested within kMaxArgsDepth.
  bool IsValid() const { return IsValid(0); }

 private:
  friend class Value;
  Value extras_value() const;
  bool IsValid(int depth) const;
};

class ArgsBuilder {
 public:
  ArgsBuilder() = default;
  // Continues after those members.
  explicit ArgsBuilder(Args args) : coded_(args.coded()) {}

  // `key` is a Key or a name. Text must be valid UTF-8.
  template <typename KeyOrName, typename Any>
  ArgsBuilder& Add(const KeyOrName& key, const Any& value) {
    return Begin(key).Put(value);
  }
  ArgsBuilder& Add(const Member& member) { return Begin(member).Put(member.value); }
  ArgsBuilder& AddAll(Args args) { return Append(args.coded()); }

  // Each starts a member, whose value is the next thing that is put.
  ArgsBuilder& Begin(Key key) {
    coded_ += static_cast<char>(key);
    return *this;
  }
  ArgsBuilder& Begin(std::string_view name) { return Begin(Key::kNamed).Put(name); }
  ArgsBuilder& Begin(const Member& like) {
    return like.key == Key::kNamed ? Begin(like.name) : Begin(like.key);
  }

  // A bool, a number, text, or a Value that is not absent.
  template <typename Any>
  ArgsBuilder& Put(const Any& value) {
    if constexpr (std::is_same_v<Any, Value>) {
      return Append(value.coded());
    } else if constexpr (std::is_same_v<Any, bool>) {
      return PutHead(Type::kConstant, value ? 2 : 1);
    } else if constexpr (std::is_floating_point_v<Any>) {
      return PutReal(value);
    } else if constexpr (std::is_unsigned_v<Any>) {
      return PutUnsigned(value);
    } else if constexpr (std::is_integral_v<Any>) {
      return value < 0 ? PutHead(Type::kNegative, ~int64_t{value}) : PutHead(Type::kNatural, value);
    } else {
      return PutBody(Type::kText, value);
    }
  }
  ArgsBuilder& PutNull() { return PutHead(Type::kConstant, 0); }
  // A JSON number, which will be written back with the same digits.
  ArgsBuilder& PutNumber(std::string_view literal);
  // `fill` puts the items, or adds the members.
  template <typename Fill>
  ArgsBuilder& PutList(Fill fill) {  // NOLINT(misc-no-recursion): kMaxArgsDepth bounds it
    const size_t head = Open();
    fill();
    return Close(Type::kList, head);
  }
  template <typename Fill>
  ArgsBuilder& PutObject(Fill fill) {  // NOLINT(misc-no-recursion): likewise
    const size_t head = Open();
    fill();
    return Close(Type::kObject, head);
  }
  // A list of all the values that another builder was given.
  ArgsBuilder& PutListOf(const ArgsBuilder& items) { return PutBody(Type::kList, items.coded_); }

  // Good until the next change.
  Args args() const { return Args(coded_); }
  // The value that was put when size() was that. Likewise.
  Value ValueAt(size_t size) const {
    std::string_view rest = std::string_view(coded_).substr(size);
    return Value::Take(rest);
  }
  size_t size() const { return coded_.size(); }
  // Takes back what came since size() was that.
  void Truncate(size_t size) { coded_.resize(size); }
  void Clear() { coded_.clear(); }
  std::string Take() { return std::exchange(coded_, {}); }

 private:
  ArgsBuilder& Append(std::string_view coded) {
    coded_ += coded;
    return *this;
  }
  static char HeadOf(Type type, uint64_t count) {
    return static_cast<char>(static_cast<uint64_t>(type) << Value::kTypeShift |
                             std::min<uint64_t>(count, Value::kLongCount));
  }
  ArgsBuilder& PutHead(Type type, uint64_t count) {
    coded_ += HeadOf(type, count);
    if (count < Value::kLongCount) return *this;
    for (; count >= 0x80; count >>= 7) coded_ += static_cast<char>(count | 0x80);
    coded_ += static_cast<char>(count);
    return *this;
  }
  ArgsBuilder& PutBody(Type type, std::string_view body) {
    return PutHead(type, body.size()).Append(body);
  }
  ArgsBuilder& PutReal(double number);
  ArgsBuilder& PutUnsigned(uint64_t number);
  size_t Open() {
    coded_ += '\0';
    return coded_.size() - 1;
  }
  ArgsBuilder& Close(Type type, size_t head);

  std::string coded_;
};

// The shortest digits that read back as that finite number, and as a real: "0.1", "2.0", "1e+20".
std::string FormatReal(double number);

inline Value Value::Take(std::string_view& coded) {
  if (coded.empty()) return {};
  Value value;
  value.type_ = static_cast<Type>(static_cast<uint8_t>(coded[0]) >> kTypeShift);
  value.count_ = coded[0] & kLongCount;
  size_t size = 1;
  if (value.count_ == kLongCount) {
    value.count_ = 0;
    uint8_t byte = 0x80;
    // Nine bytes hold the 63 bits of the largest count.
    for (int shift = 0; byte >= 0x80; shift += 7) {
      if (size == coded.size() || shift == 63) return {};
      byte = coded[size++];
      value.count_ |= uint64_t{byte & 0x7fU} << shift;
    }
  }
  if (value.type_ >= Type::kReal) size += value.count_;
  if (size > coded.size()) return {};
  value.coded_ = {coded.data(), size};
  coded.remove_prefix(size);
  return value;
}

inline Args Value::members() const { return Args(BodyIf(Type::kObject)); }

inline Member Member::Take(std::string_view& coded) {
  Member member;
  if (coded.empty()) return member;
  member.key = static_cast<Key>(coded[0]);
  coded.remove_prefix(1);
  if (member.key == Key::kNamed) {
    const Value name = Value::Take(coded);
    if (name.type() != Type::kText) return member;
    member.name = name.text();
  }
  member.value = Value::Take(coded);
  return member;
}

}  // namespace tracerd::model
