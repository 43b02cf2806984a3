// Writes an operator's input shapes and types as the words that proto/shm_abi.h describes.
// Inputs are classed as torch.profiler classes them.
#pragma once

#include <ATen/core/TensorBody.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <atomic>
#include <exception>
#include <string>

#include "agent/core/plugin.h"

namespace tracerd::agent {

class InputEncoder {
 public:
  explicit InputEncoder(uint32_t (*intern)(const char*)) : intern_(intern) {}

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
      Push(abi::PackInput(abi::InputKind::kScalar));
    } else if (input.isTensorList()) {
      // A foreach op can take thousands; torch.profiler's export leaves such lists out too.
      const auto list = input.toListRef();
      const size_t count = list.size() <= kLongestTensorList ? list.size() : 0;
      Push(abi::PackInput(abi::InputKind::kTensorList, count));
      for (size_t i = 0; i < count; ++i) AddTensor(list[i].toTensor());
    } else {
      Push(abi::PackInput(IsScalarList(input) ? abi::InputKind::kScalarList
                                              : abi::InputKind::kOther));
    }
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

  uint32_t TypeName(const at::Tensor& tensor) const {
    static std::array<std::atomic<uint32_t>, 256> names;
    std::atomic<uint32_t>& name = names[static_cast<uint8_t>(tensor.scalar_type())];
    if (name.load(std::memory_order_acquire) == 0) {
      name = intern_(std::string(tensor.dtype().name()).c_str());
    }
    return name.load(std::memory_order_relaxed);
  }

  void Push(abi::Word word) {
    if (size_ < words_.size()) words_[size_] = word;
    ++size_;
  }

  uint32_t (*intern_)(const char*);
  uint32_t size_ = 0;
  std::array<abi::Word, kMaxInputWords> words_;
};

}  // namespace tracerd::agent
