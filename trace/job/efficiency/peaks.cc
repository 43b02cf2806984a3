#include "trace/job/efficiency/peaks.h"

#include <algorithm>

#include "trace/model/code_roles.h"

namespace tracerd::job {
namespace {

// From the makers' data sheets, in TFLOP/s and GB/s. Where a sheet counts sparsity, it is halved.
// fp64 is with tensor cores if there are any for it. The first row that fits wins.
struct Sheet {
  std::string_view patterns;
  double fp64, fp32, tf32, half, fp8, bandwidth;
};
constexpr std::array kSheets = {
    Sheet{"*V100S*", 8.2, 16.4, 0, 130, 0, 1134},
    Sheet{"*V100-PCIE*", 7, 14, 0, 112, 0, 900},
    Sheet{"*V100*", 7.8, 15.7, 0, 125, 0, 900},
    Sheet{"Tesla T4", 0, 8.1, 0, 65, 0, 300},
    Sheet{"*A100 80GB PCIe", 19.5, 19.5, 156, 312, 0, 1935},
    Sheet{"*A100-SXM4-80GB|*A100-SXM-80GB|*A800-SXM4-80GB", 19.5, 19.5, 156, 312, 0, 2039},
    Sheet{"*A100-SXM4-40GB|*A100-PCIE-40GB|*A100-PG509-200", 19.5, 19.5, 156, 312, 0, 1555},
    Sheet{"NVIDIA A10", 0, 31.2, 62.5, 125, 0, 600},
    Sheet{"NVIDIA A40", 0, 37.4, 74.8, 149.7, 0, 696},
    Sheet{"NVIDIA L4", 0, 30.3, 60, 121, 242, 300},
    Sheet{"NVIDIA L40S", 0, 91.6, 183, 362, 733, 864},
    Sheet{"*H100 PCIe", 51, 51, 378, 756, 1513, 2000},
    Sheet{"*H100 NVL", 60, 60, 417, 835, 1670, 3900},
    Sheet{"*H100 80GB HBM3|*H100 SXM*", 67, 67, 494, 989, 1979, 3350},
    Sheet{"*H200 NVL", 60, 60, 417, 835, 1670, 4800},
    Sheet{"NVIDIA H200", 67, 67, 494, 989, 1979, 4800},
    Sheet{"NVIDIA B200", 37, 75, 1100, 2250, 4500, 7700},
    Sheet{"*MI300X*", 163.4, 163.4, 653.7, 1307.4, 2614.9, 5300},
};

}  // namespace

Peaks PeaksOf(std::string_view model) {
  constexpr double kTera = 1e12;
  const auto* sheet = std::ranges::find_if(
      kSheets, [&](const Sheet& each) { return model::Matches(model, each.patterns); });
  if (sheet == kSheets.end()) return {std::string(model)};
  return {std::string(model),
          {0, sheet->fp64 * kTera, sheet->fp32 * kTera, sheet->tf32 * kTera, sheet->half * kTera,
           sheet->fp8 * kTera},
          sheet->bandwidth * 1e9};
}

}  // namespace tracerd::job
