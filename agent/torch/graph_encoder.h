// Writes an op's inputs or outputs as the execution graph's values of proto/shm_abi.h.
#pragma once

#include <ATen/core/TensorBody.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <string>

#include "agent/torch/core.h"
#include "agent/torch/name_cache.h"

namespace tracerd::agent {

class GraphEncoder {
 public:
  static void WriteInputs(const at::RecordFunction& function, uint64_t key) {
    static NameCache schemas;
    const uint32_t schema = schemas.IdOf(function, [&] {
      const std::optional<c10::FunctionSchema> known = function.operator_schema();
      return core.intern(known ? c10::toString(*known).c_str() : "");
    });
    GraphEncoder encoder;
    encoder.Append(abi::GraphNode{schema, static_cast<uint32_t>(function.scope()),
                                  static_cast<uint32_t>(function.threadId()),
                                  static_cast<uint32_t>(function.forwardThreadId())});
    encoder.Write(function.inputs(), function.num_inputs(), key);
  }

  static void WriteOutputs(const at::RecordFunction& function, uint64_t key) {
    const std::vector<c10::IValue>& outputs = function.outputs();
    GraphEncoder().Write(Values(outputs.data(), outputs.size()), function.num_outputs(), key);
  }

 private:
  using Values = c10::ArrayRef<const c10::IValue>;

  static constexpr size_t kLongestList = 4096;
  static constexpr size_t kLongestText = 8192;

  // A boxed call passes its whole stack, with its own values last.
  void Write(Values stack, size_t count, uint64_t key) {
    for (const c10::IValue& value : stack.slice(stack.size() - std::min(count, stack.size()))) {
      const size_t before = words_.size();
      if (TryAdd(value) && words_.size() <= abi::kMaxValueWords / 2) continue;
      words_.resize(before);
      AddOpaque(value);
    }
    core.values(key, words_.data(), words_.size());
  }

  // A tensor subclass may refuse to describe itself.
  bool TryAdd(const c10::IValue& value) {
    try {
      Add(value, 1);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): kMaxValueDepth bounds it
  void Add(const c10::IValue& value, int depth) {
    if (value.isTensor()) {
      AddTensor(value.toTensor());
    } else if (value.isInt()) {
      AddHead<abi::ValueKind::kInt>(0, value);
      words_.push_back(value.toInt());
    } else if (value.isDouble()) {
      AddHead<abi::ValueKind::kDouble>(0, value);
      words_.push_back(std::bit_cast<abi::Word>(value.toDouble()));
    } else if (value.isBool()) {
      AddHead<abi::ValueKind::kBool>(value.toBool() ? 1 : 0, value);
    } else if (value.isNone()) {
      AddHead<abi::ValueKind::kOpaque>(0, value);
    } else if (value.isString() || value.isDevice()) {
      AddText(value, value.isString() ? value.toStringRef() : value.toDevice().str());
    } else if ((value.isList() || value.isTuple()) && depth < abi::kMaxValueDepth) {
      static const uint32_t kList = core.intern("GenericList");
      static const uint32_t kTuple = core.intern("Tuple");
      const c10::ArrayRef<c10::IValue> items =
          value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
      const size_t count = std::min(items.size(), kLongestList);
      words_.push_back(
          abi::PackValue(abi::ValueKind::kList, count, value.isList() ? kList : kTuple));
      for (size_t i = 0; i < count; ++i) Add(items[i], depth + 1);
    } else {
      AddOpaque(value);
    }
  }

  // For the kinds that stand for one type.
  template <abi::ValueKind kKind>
  void AddHead(size_t count, const c10::IValue& value) {
    static std::atomic<uint32_t> type;
    words_.push_back(abi::PackValue(kKind, count, Remember(type, [&] { return value.tagKind(); })));
  }

  void AddOpaque(const c10::IValue& value) {
    words_.push_back(
        abi::PackValue(abi::ValueKind::kOpaque, 0, core.intern(value.tagKind().c_str())));
  }

  void AddText(const c10::IValue& value, std::string_view text) {
    text = text.substr(0, kLongestText);
    words_.push_back(abi::PackValue(abi::ValueKind::kText, text.size(),
                                    core.intern(value.isString() ? "String" : "Device")));
    AppendBytes(text.data(), text.size());
  }

  void AddTensor(const at::Tensor& tensor) {
    static std::array<std::atomic<uint32_t>, 256> types;
    static std::atomic<uint32_t> undefined;
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const uint32_t type =
        Remember(tensor.defined() ? types[static_cast<uint8_t>(tensor.scalar_type())] : undefined,
                 [&] { return "Tensor(" + std::string(impl.dtype().name()) + ")"; });
    const bool is_plain =
        tensor.defined() && !tensor.is_nested() && !impl.has_symbolic_sizes_strides();
    const bool has_storage = is_plain && impl.has_storage();
    const c10::IntArrayRef sizes = is_plain ? impl.sizes() : c10::IntArrayRef();
    words_.push_back(abi::PackValue(abi::ValueKind::kTensor, sizes.size(), type));
    abi::GraphTensor facts{};
    facts.identity = reinterpret_cast<uint64_t>(&impl);
    if (has_storage) {
      // Not the data's address, which some storages refuse to give.
      facts.storage = reinterpret_cast<uint64_t>(impl.storage().unsafeGetStorageImpl());
      facts.offset = impl.storage_offset();
      facts.elements = impl.numel();
      facts.element_bytes = impl.itemsize();
      facts.device = DeviceName(impl.device());
    }
    Append(facts);
    words_.append(sizes.begin(), sizes.end());
    const c10::IntArrayRef strides = has_storage ? impl.strides() : c10::IntArrayRef();
    for (size_t i = 0; i < sizes.size(); ++i) words_.push_back(i < strides.size() ? strides[i] : 0);
  }

  static uint32_t DeviceName(c10::Device device) {
    static std::array<std::array<std::atomic<uint32_t>, 256>, c10::COMPILE_TIME_MAX_DEVICE_TYPES>
        names;
    return Remember(names[static_cast<size_t>(device.type())][static_cast<uint8_t>(device.index())],
                    [&] { return device.str(); });
  }

  template <typename Struct>
  void Append(const Struct& value) {
    AppendBytes(&value, sizeof(value));
  }

  void AppendBytes(const void* bytes, size_t size) {
    const size_t at = words_.size();
    words_.resize(at + abi::WordsFor(size));
    std::memcpy(words_.data() + at, bytes, size);
  }

  c10::SmallVector<abi::Word, 256> words_;
};

}  // namespace tracerd::agent
