#include "daemon/decode/gpu/occupancy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tracerd::decode {
namespace {

constexpr double kWarp = 32;
// A multiprocessor's registers lie in four banks, and go to a warp 256 at a time.
constexpr double kRegisterBanks = 4;
constexpr double kRegisterUnit = 256;

double RoundUp(double value, double unit) { return std::ceil(value / unit) * unit; }

double Volume(const std::array<uint32_t, 3>& size) { return 1.0 * size[0] * size[1] * size[2]; }

// How many of the kernel's blocks fit one multiprocessor at once.
double BlocksThatFit(const abi::DeviceRecord& kernel, const abi::DeviceEntry& device) {
  const double warps = std::ceil(Volume(kernel.block) / kWarp);
  double blocks = std::min<double>(device.blocks, std::floor(device.threads / kWarp / warps));
  if (kernel.registers != 0) {
    const double per_bank =
        device.registers / kRegisterBanks / RoundUp(kernel.registers * kWarp, kRegisterUnit);
    blocks = std::min(blocks, std::floor(std::floor(per_bank) * kRegisterBanks / warps));
  }
  // From Ampere on, the driver takes 1 KiB of shared memory for each block.
  const auto bytes = static_cast<double>(kernel.bytes);
  const double shared = device.major >= 8 ? RoundUp(bytes + 1024, 128) : RoundUp(bytes, 256);
  return shared > 0 ? std::min(blocks, std::floor(device.shared_bytes / shared)) : blocks;
}

}  // namespace

void AddOccupancy(const abi::DeviceRecord& kernel, const abi::DeviceEntry& device,
                  model::ArgsBuilder& args) {
  const double threads = Volume(kernel.block);
  if (threads == 0 || device.multiprocessors == 0 || device.threads == 0) return;
  const double blocks = Volume(kernel.grid) / device.multiprocessors;
  const double share = std::min(blocks, BlocksThatFit(kernel, device)) * threads / device.threads;
  // To as many places as torch.profiler gives.
  args.Begin(model::Key::kBlocksPerSm).PutNumber(fmt::format("{:.6f}", blocks));
  args.Begin(model::Key::kWarpsPerSm).PutNumber(fmt::format("{:.6f}", blocks * threads / kWarp));
  args.Begin(model::Key::kOccupancy).PutNumber(fmt::format("{:.0f}", std::round(100 * share)));
}

}  // namespace tracerd::decode
