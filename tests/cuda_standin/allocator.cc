// A stand-in for torch's CUDA allocator. It reports to the agent as the torch adapter does.
#include <array>

#include "agent/core/plugin.h"

extern "C" const tracerd::agent::PluginApi*
tracerd_plugin_api();  // NOLINT(readability-identifier-naming)

// Negative bytes are a free.
extern "C" void StandinAllocate(int64_t device, int64_t address, int64_t bytes) {
  constexpr int16_t kCuda = 1;
  static std::array<int64_t, 4> totals{};
  tracerd_plugin_api()->memory({0, static_cast<uint64_t>(address), bytes,
                                totals.at(device) += bytes, 0, kCuda,
                                static_cast<int16_t>(device)});
}
