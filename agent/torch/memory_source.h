// Reports tensors' allocations and frees. Neither allocator is touched until a capture first wants
// them, and neither hook can be taken out again.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#ifdef TRACERD_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <array>
#include <atomic>
#include <exception>
#include <utility>

#include "agent/torch/core.h"
#include "agent/torch/live_blocks.h"

namespace tracerd::agent {

// Its totals count only what was allocated since recording began.
class MemoryLedger {
 public:
  void Restart() {
    ++round_;
    for (std::atomic<int64_t>& total : totals_) total = 0;
  }

  bool OnAllocate(c10::Device device, uint64_t address, size_t bytes) {
    if (!IsRecording(kSourceMemory) || bytes == 0) return false;
    if (!live_.Insert(address, uint64_t{round_} << kSizeBits | bytes)) {
      core.count_loss(abi::Loss::kUntracked, 1);
      return false;
    }
    Report(device, address, static_cast<int64_t>(bytes));
    return true;
  }

  // Makes a block from before the recording known, so that its free has a size.
  bool Adopt(uint64_t address, size_t bytes) { return live_.Insert(address, bytes); }

  // `stated` is its size, if the allocator says that.
  void OnFree(c10::Device device, uint64_t address, size_t stated = 0) {
    const uint64_t known = live_.Take(address);
    const auto bytes =
        static_cast<int64_t>(known != 0 ? known & ((uint64_t{1} << kSizeBits) - 1) : stated);
    if (bytes != 0 && IsRecording(kSourceMemory))
      Report(device, address, -bytes, known >> kSizeBits != round_);
  }

 private:
  static constexpr int kSizeBits = 48;

  void Report(c10::Device device, uint64_t address, int64_t bytes, bool is_older = false) {
    const int64_t change = is_older ? 0 : bytes;
    std::atomic<int64_t>& total = totals_[static_cast<uint8_t>(device.index())];
    core.memory({0, address, bytes, total.fetch_add(change, std::memory_order_relaxed) + change, 0,
                 static_cast<int16_t>(device.type()), device.index()});
  }

  LiveBlocks live_;
  std::atomic<uint16_t> round_{0};
  std::array<std::atomic<int64_t>, 256> totals_{};  // by device index; the CPU's is -1
};

inline constinit MemoryLedger ledger;

class CpuAllocator final : public c10::Allocator {
 public:
  static bool Install() {
    inner = c10::GetCPUAllocator();
    inner_free = inner->raw_deleter();
    if (inner_free == nullptr) return false;
    auto* wrapper = new CpuAllocator;
    c10::SetCPUAllocator(wrapper);
    return c10::GetCPUAllocator() == wrapper;
  }

  // torch's own allocator reports no free, so an older block has to be given ours.
  static void Adopt(c10::StorageImpl& storage) {
    c10::DataPtr& block = const_cast<c10::DataPtr&>(storage.data_ptr());
    if (inner_free != nullptr && block.get_deleter() == inner_free && storage.nbytes() != 0 &&
        ledger.Adopt(reinterpret_cast<uint64_t>(block.get_context()), storage.nbytes())) {
      std::ignore = block.compare_exchange_deleter(inner_free, Free);
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr block = inner->allocate(bytes);
    if (block.get_deleter() == inner_free &&
        ledger.OnAllocate(c10::kCPU, reinterpret_cast<uint64_t>(block.get_context()), bytes)) {
      std::ignore = block.compare_exchange_deleter(inner_free, Free);
    }
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner->copy_data(to, from, bytes);
  }

 private:
  static void Free(void* address) {
    ledger.OnFree(c10::kCPU, reinterpret_cast<uint64_t>(address));
    inner_free(address);
  }

  static inline c10::Allocator* inner;
  static inline c10::DeleterFnPtr inner_free;
};

#ifdef TRACERD_WITH_CUDA
inline const char* WatchCudaAllocator() {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  try {
    allocator::attachAllocatorTraceTracker([](const allocator::TraceEntry& entry) {
      const c10::Device device(c10::kCUDA, entry.device_);
      if (entry.action_ == allocator::TraceEntry::ALLOC) {
        ledger.OnAllocate(device, entry.addr_, entry.size_);
      } else if (entry.action_ == allocator::TraceEntry::FREE_REQUESTED) {
        ledger.OnFree(device, entry.addr_, entry.size_);
      }
    });
    return nullptr;
  } catch (const std::exception&) {
    return "GPU memory is missing: only torch's native CUDA allocator reports its work";
  }
}
#else
inline const char* WatchCudaAllocator() {
  return "GPU memory is missing: the torch adapter was built without CUDA's headers. Set "
         "CUDA_HOME, "
         "delete the adapter from tracerd's cache, and run `tracectl doctor --fix`";
}
#endif

class MemorySource final : public Source {
 public:
  // Before that, the CUDA allocator has no devices to attach to. Call Apply afterwards.
  void OnCudaReady() { is_cuda_ready_ = true; }

  void Apply(SourceSet wanted) override {
    const bool was_on = std::exchange(is_on_, (wanted & kSourceMemory) != 0);
    if (!is_on_) return;
    if (!was_on) ledger.Restart();
    if (!std::exchange(has_cpu_, true) && !CpuAllocator::Install()) {
      core.note(kSourceMemory, "CPU memory is missing: the job has its own CPU allocator");
    }
    if (is_cuda_ready_ && !std::exchange(has_cuda_, true)) {
      if (const char* failure = WatchCudaAllocator()) core.note(kSourceMemory, failure);
    }
  }

  void AfterForkInChild() override {
    is_on_ = false;
    is_cuda_ready_ = false;  // CUDA is unusable here, and its allocator may be locked
  }

 private:
  bool is_on_ = false;
  bool has_cpu_ = false;
  bool has_cuda_ = false;
  std::atomic<bool> is_cuda_ready_ = false;
};

}  // namespace tracerd::agent
