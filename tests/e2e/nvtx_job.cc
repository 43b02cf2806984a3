// Uses each form of NVTX's real headers, and nothing of tracerd.
#include <unistd.h>

#include <nvtx3/nvtx3.hpp>
#include <thread>

namespace {

struct Library {
  static constexpr const char* name = "library";  // NOLINT(readability-identifier-naming): NVTX's
};

}  // namespace

int main() {
  if (nvtxRangePushA("outer") != 0 || nvtxRangePushW(L"wide \u00e9\U0001f525") != 1) return 1;
  nvtxMarkA("mark");
  nvtxRangePop();
  {
    const nvtx3::scoped_range plain("scoped");
    const nvtx3::registered_string_in<Library> text("registered");
    const nvtx3::scoped_range_in<Library> registered(text);
    nvtx3::mark_in<Library>("mark");
  }
  const nvtxRangeId_t range = nvtxRangeStartA("request");
  if (nvtxRangePop() != 0 || nvtxRangePop() >= 0) return 1;
  std::thread([&] { nvtxRangeEnd(range); }).join();
  nvtxNameOsThreadA(gettid(), "a name that is longer than Linux allows");
  return 0;
}
