#include "trace/import/other_formats.h"

#include <algorithm>
#include <array>
#include <span>

#include "trace/model/code_roles.h"

namespace tracerd::importer {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view sign;
  const char* refusal;
};

constexpr const char* kUtf16 = "it is UTF-16. Save it as UTF-8";
constexpr const char* kNsightReport =
    "it is a report of Nsight Systems. Convert it with `nsys export --type sqlite`";
constexpr const char* kPickle =
    "it is a pickle, but no dump of torch's NCCL flight recorder. If it is a memory snapshot, open "
    "it at pytorch.org/memory_viz";

constexpr std::array kByContent = {
    Format{"\xff\xfe\0\0"sv, "it is UTF-32. Save it as UTF-8"},
    Format{"\xff\xfe", kUtf16},
    Format{"\xfe\xff", kUtf16},
    Format{"{\0"sv, kUtf16},
    Format{"[\0"sv, kUtf16},
    Format{"\0{"sv, kUtf16},
    Format{"\0["sv, kUtf16},
    Format{"PK\3\4", "it is a zip archive. Unpack it"},
    Format{"BZh", "it is compressed with bzip2. Unpack it, or use gzip or zstd"},
    Format{"\3757zXZ", "it is compressed with xz. Unpack it, or use gzip or zstd"},
    Format{"\x1f\x8b", "it is compressed twice. Unpack it"},
    Format{"\x28\xb5\x2f\xfd", "it is compressed twice. Unpack it"},
    Format{"version https://git-lfs", "it is a Git LFS pointer. Run `git lfs pull`"},
    Format{"NVIDIA Tegra Profiler", kNsightReport},
    Format{"PERFILE2", "it is a recording of Linux perf. Read it with `perf report`"},
    Format{"\x80\2", kPickle},
    Format{"\x80\3", kPickle},
    Format{"\x80\4", kPickle},
    Format{"\x80\5", kPickle},
};

constexpr std::array kByName = {
    Format{"*.nsys-rep|*.qdrep", kNsightReport},
    Format{"*.qdstrm",
           "it is a raw stream of Nsight Systems. Make a report of it with QdstrmImporter, and "
           "convert that with `nsys export --type sqlite`"},
    Format{"*.ncu-rep",
           "it is a report of Nsight Compute, which has no timeline. Open it with ncu-ui"},
    Format{"*.pftrace|*.perfetto-trace|*.perfetto_trace",
           "it is a Perfetto trace. Convert it with `traceconv json`"},
    Format{"*.xplane.pb",
           "it is an XSpace of TensorFlow or JAX. Name the .trace.json.gz file beside it"},
    Format{"*.pprof|*.pb.gz", "it is a pprof profile, which has no timeline. Open it with pprof"},
};

constexpr std::array kByKey = {
    Format{"rocprofiler-sdk-tool",
           "it is not a trace: it holds the results of rocprofv3. Record with `--output-format "
           "pftrace`, and convert that with `traceconv json`"},
    Format{"profiles",
           "it is not a trace: it is a speedscope profile. With py-spy, record with `--format "
           "chrometrace`"},
};

template <typename Fits>
const char* Find(std::span<const Format> formats, Fits fits) {
  const auto format = std::ranges::find_if(formats, fits, &Format::sign);
  return format != formats.end() ? format->refusal : nullptr;
}

}  // namespace

const char* RefusalByContent(std::string_view first_bytes) {
  constexpr size_t kTarMagicOffset = 257;
  const std::string_view magic = first_bytes.substr(std::min(kTarMagicOffset, first_bytes.size()));
  if (magic.starts_with("ustar\0"sv) || magic.starts_with("ustar  \0"sv))
    return "it is a tar archive. Unpack it, and name the directory";
  return Find(kByContent, [&](std::string_view sign) { return first_bytes.starts_with(sign); });
}

const char* RefusalByName(std::string_view file) {
  return Find(kByName, [&](std::string_view patterns) { return model::Matches(file, patterns); });
}

const char* RefusalByKey(std::string_view key) {
  return Find(kByKey, [&](std::string_view known) { return key == known; });
}

}  // namespace tracerd::importer
