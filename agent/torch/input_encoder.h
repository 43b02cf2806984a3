// Writes an operator's input shapes and types as the words that proto/shm_abi.h describes.
// Inputs are classed as torch.profiler classes them.
#pragma once

#include <ATen/core/TensorBody.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <string>

#include "agent/torch/core.h"

namespace tracerd::agent {

class InputEncoder {
 public:
  // `with_integers` also keeps the values of integers and booleans, and of lists of them.
  explicit InputEncoder(bool with_integers) : with_integers_(with_integers) {}

  // False if they do not fit a record, or a tensor subclass refuses to give its shape.
  bool Encode(c10::ArrayRef<const c10::IValue> inputs) {
    try {
      for (const c10::IValue& input : inputs) Add(input);
    } catch (const std::exception&) {
      return false;
    }
    return size_ <= words_.size();
  }

  const abi::Word* data() const { return words_.data(); }
  uint32_t size() const { return size_; }

 private:
  static constexpr size_t kLongestScalarList = 30;
  static constexpr size_t kLongestTensorList = 30;

  static bool IsScalarList(const c10::IValue& input) {
    if (!input.isList()) return false;
    const auto list = input.toListRef();
    return list.empty() || (list.size() <= kLongestScalarList && list.front().isScalar());
  }

  void Add(const c10::IValue& input) {
    if (input.isTensor()) {
      AddTensor(input.toTensor());
    } else if (input.isScalar()) {
      AddScalars(abi::InputKind::kScalar, input);
    } else if (input.isTensorList()) {
      // A foreach op can take thousands; torch.profiler's export leaves such lists out too.
      const auto list = input.toListRef();
      const size_t count = list.size() <= kLongestTensorList ? list.size() : 0;
      Push(abi::PackInput(abi::InputKind::kTensorList, count));
      for (size_t i = 0; i < count; ++i) AddTensor(list[i].toTensor());
    } else if (IsScalarList(input)) {
      AddScalars(abi::InputKind::kScalarList, input.toListRef());
    } else {
      Push(abi::PackInput(abi::InputKind::kOther));
    }
  }

  void AddScalars(abi::InputKind kind, c10::ArrayRef<c10::IValue> values) {
    const auto is_integer = [](const c10::IValue& value) {
      return value.isInt() || value.isBool();
    };
    if (!with_integers_ || !std::all_of(values.begin(), values.end(), is_integer)) values = {};
    const bool are_booleans = !values.empty() && values.front().isBool();
    Push(abi::PackInput(kind, values.size(), are_booleans ? 1 : 0));
    for (const c10::IValue& value : values) Push(value.isBool() ? value.toBool() : value.toInt());
  }

  void AddTensor(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.is_nested() ||
        tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
      Push(abi::PackInput(abi::InputKind::kOther));
      return;
    }
    const c10::IntArrayRef sizes = tensor.sizes();
    Push(abi::PackInput(abi::InputKind::kTensor, sizes.size(), TypeName(tensor)));
    for (const int64_t size : sizes) Push(size);
  }

  static uint32_t TypeName(const at::Tensor& tensor) {
    static std::array<std::atomic<uint32_t>, 256> names;
    return Remember(names[static_cast<uint8_t>(tensor.scalar_type())],
                    [&] { return std::string(tensor.dtype().name()); });
  }

  void Push(abi::Word word) {
    if (size_ < words_.size()) words_[size_] = word;
    ++size_;
  }

  bool with_integers_;
  uint32_t size_ = 0;
  std::array<abi::Word, kMaxInputWords> words_;
};

}  // namespace tracerd::agent
