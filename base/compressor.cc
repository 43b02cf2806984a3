#include "base/compressor.h"

#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <memory>
#include <vector>

namespace tracerd {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

class Gzip {
 public:
  Gzip() {
    isal_deflate_init(stream_.get());
    stream_->gzip_flag = IGZIP_GZIP;
    stream_->level = 2;
    stream_->level_buf = workspace_.data();
    stream_->level_buf_size = workspace_.size();
  }

  absl::Status Write(std::string_view bytes, bool is_last, const ByteSink& sink) {
    stream_->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(bytes.data()));
    stream_->avail_in = bytes.size();
    stream_->end_of_stream = is_last ? 1 : 0;
    while (is_last ? stream_->internal_state.state != ZSTATE_END : stream_->avail_in != 0) {
      stream_->next_out = reinterpret_cast<uint8_t*>(out_.data());
      stream_->avail_out = out_.size();
      if (isal_deflate(stream_.get()) != COMP_OK) return absl::InternalError("gzip failed");
      RETURN_IF_ERROR(sink({out_.data(), out_.size() - stream_->avail_out}));
    }
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<isal_zstream> stream_ = std::make_unique<isal_zstream>();
  std::vector<uint8_t> workspace_ = std::vector<uint8_t>(ISAL_DEF_LVL2_DEFAULT);
  std::string out_ = std::string(kPieceBytes, '\0');
};

class Zstd {
 public:
  Zstd() { ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1); }

  absl::Status Write(std::string_view bytes, bool is_last, const ByteSink& sink) {
    ZSTD_inBuffer from{bytes.data(), bytes.size(), 0};
    size_t held = 0;
    do {
      ZSTD_outBuffer to{out_.data(), out_.size(), 0};
      held =
          ZSTD_compressStream2(context_.get(), &to, &from, is_last ? ZSTD_e_end : ZSTD_e_continue);
      if (ZSTD_isError(held) != 0) return absl::InternalError(ZSTD_getErrorName(held));
      RETURN_IF_ERROR(sink({out_.data(), to.pos}));
    } while (is_last ? held != 0 : from.pos != from.size);
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::string out_ = std::string(kPieceBytes, '\0');
};

template <typename Codec>
absl::Status CompressWith(const ByteSink& sink,
                          const std::function<absl::Status(const ByteSink&)>& write) {
  Codec codec;
  RETURN_IF_ERROR(write([&](std::string_view bytes) { return codec.Write(bytes, false, sink); }));
  return codec.Write("", true, sink);
}

}  // namespace

absl::Status Compress(Compression compression, const ByteSink& sink,
                      const std::function<absl::Status(const ByteSink&)>& write) {
  if (compression == Compression::kGzip) return CompressWith<Gzip>(sink, write);
  if (compression == Compression::kZstd) return CompressWith<Zstd>(sink, write);
  return write(sink);
}

}  // namespace tracerd
