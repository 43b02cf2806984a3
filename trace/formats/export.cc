#include "trace/formats/export.h"

#define ZLIB_CONST
#include <absl/strings/ascii.h>
#include <zlib.h>

#include <array>

#include "trace/formats/chakra_export.h"
#include "trace/formats/kineto_export.h"

namespace tracerd {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

absl::Status CopyTrd(std::span<Trace> traces, const ByteSink& sink, const ExportOptions& options) {
  if (traces.size() != 1) {
    return absl::InvalidArgumentError(
        "cannot merge traces into one .trd file. Export them one by one, or to .json.");
  }
  const uint64_t size = FileSize(traces.front().fd());
  for (uint64_t offset = 0; offset < size; offset += kPieceBytes) {
    RETURN_IF_ERROR(sink(ReadAt(traces.front().fd(), offset, kPieceBytes)));
    if (options.progress) options.progress(offset, size);
  }
  return absl::OkStatus();
}

struct Format {
  std::string_view name;
  std::string_view ending;  // empty if only --format picks it
  absl::Status (*write)(std::span<Trace>, const ByteSink&, const ExportOptions&);
};

constexpr std::array kFormats = {
    Format{"kineto", ".json", kineto::Export},
    Format{"kineto", ".json.gz", kineto::Export},
    Format{"chakra", "", chakra::Export},
    Format{"trd", ".trd", CopyTrd},
};

class Gzipper {
 public:
  explicit Gzipper(OutputFile& output) : output_(output) {
    constexpr int kGzipWindow = MAX_WBITS + 16;
    deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                 Z_DEFAULT_STRATEGY);
  }
  Gzipper(const Gzipper&) = delete;
  Gzipper& operator=(const Gzipper&) = delete;
  ~Gzipper() { deflateEnd(&stream_); }

  absl::Status Write(std::string_view bytes, int flush) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(buffer_.data());
      stream_.avail_out = buffer_.size();
      if (deflate(&stream_, flush) == Z_STREAM_ERROR) return absl::InternalError("zlib failed");
      RETURN_IF_ERROR(output_.Write({buffer_.data(), buffer_.size() - stream_.avail_out}));
    } while (stream_.avail_out == 0);
    return absl::OkStatus();
  }

 private:
  OutputFile& output_;
  z_stream stream_{};
  std::string buffer_ = std::string(kPieceBytes, '\0');
};

bool EndsWith(const std::filesystem::path& path, std::string_view ending) {
  return absl::AsciiStrToLower(path.string()).ends_with(ending);
}

absl::Status WriteAs(const Format& format, std::span<Trace> traces, OutputFile& output,
                     const ExportOptions& options) {
  if (format.name == "trd" || !EndsWith(output.path(), ".gz")) {
    return format.write(
        traces, [&](std::string_view bytes) { return output.Write(bytes); }, options);
  }
  Gzipper gzipper(output);
  RETURN_IF_ERROR(format.write(
      traces, [&](std::string_view bytes) { return gzipper.Write(bytes, Z_NO_FLUSH); }, options));
  return gzipper.Write({}, Z_FINISH);
}

}  // namespace

std::vector<std::string> ExportFormatNames() {
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (names.empty() || names.back() != format.name) names.emplace_back(format.name);
  }
  return names;
}

std::string ExportFormatOf(const std::filesystem::path& path) {
  for (const Format& format : kFormats) {
    if (!format.ending.empty() && EndsWith(path, format.ending)) return std::string(format.name);
  }
  return {};
}

absl::Status ExportTraces(std::span<Trace> traces, std::string_view format, OutputFile& output,
                          const ExportOptions& options) {
  for (const Format& known : kFormats) {
    if (known.name != format) continue;
    RETURN_IF_ERROR(WriteAs(known, traces, output, options));
    return output.Commit();
  }
  return absl::InvalidArgumentError("there is no format called " + std::string(format));
}

}  // namespace tracerd
