#include "base/decompressor.h"

#include <fmt/format.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <algorithm>

namespace tracerd {

class Decompressor::Codec {
 public:
  virtual ~Codec() = default;
  // Takes from `input`, and returns how much it wrote.
  virtual absl::StatusOr<size_t> Decode(std::string_view& input, char* out, size_t size) = 0;
  virtual bool IsBetweenFrames() const = 0;
  // No real trace expands by more. Those with long call stacks reach a quarter of it.
  virtual uint64_t max_ratio() const = 0;
};

namespace {

constexpr size_t kReadBytes = size_t{128} << 10;
constexpr size_t kMagicBytes = 4;
// Below this, any ratio is harmless.
constexpr uint64_t kUncheckedBytes = uint64_t{16} << 20;

class Gzip final : public Decompressor::Codec {
 public:
  Gzip() { Restart(); }

  absl::StatusOr<size_t> Decode(std::string_view& input, char* out, size_t size) override {
    if (IsBetweenFrames()) {
      // Tapes and block devices pad with zeros.
      input.remove_prefix(std::min(input.find_first_not_of('\0'), input.size()));
      if (input.empty()) return 0;
      Restart();
    }
    state_.next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(input.data()));
    state_.avail_in = input.size();
    state_.next_out = reinterpret_cast<uint8_t*>(out);
    state_.avail_out = size;
    if (isal_inflate(&state_) != ISAL_DECOMP_OK) {
      return absl::DataLossError("its gzip data is corrupt. Copy it again, in binary mode");
    }
    input.remove_prefix(input.size() - state_.avail_in);
    return size - state_.avail_out;
  }
  bool IsBetweenFrames() const override { return state_.block_state == ISAL_BLOCK_FINISH; }
  uint64_t max_ratio() const override { return 300; }

 private:
  void Restart() {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP;
  }

  inflate_state state_{};
};

class Zstd final : public Decompressor::Codec {
 public:
  absl::StatusOr<size_t> Decode(std::string_view& input, char* out, size_t size) override {
    if (input.empty() && is_between_frames_) return 0;
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{out, size, 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(result) != 0) {
      return absl::DataLossError(
          fmt::format("its zstd data cannot be unpacked ({}). Copy it again, or unpack it first",
                      ZSTD_getErrorName(result)));
    }
    is_between_frames_ = result == 0;
    input.remove_prefix(from.pos);
    return to.pos;
  }
  bool IsBetweenFrames() const override { return is_between_frames_; }
  uint64_t max_ratio() const override { return 2000; }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_between_frames_ = false;
};

}  // namespace

Decompressor::Decompressor(UniqueFd file) : file_(std::move(file)), buffer_(kReadBytes, '\0') {
  while (input_.size() < kMagicBytes && Refill()) {
  }
  if (input_.starts_with("\x1f\x8b")) codec_ = std::make_unique<Gzip>();
  // pzstd starts with a frame for readers to skip.
  if (input_.starts_with("\x28\xb5\x2f\xfd") || input_.starts_with("\x50\x2a\x4d\x18")) {
    codec_ = std::make_unique<Zstd>();
  }
}

Decompressor::~Decompressor() = default;

bool Decompressor::Refill() {
  const size_t kept = input_.size();
  if (kept != 0) std::memmove(buffer_.data(), input_.data(), kept);
  ssize_t got = 0;
  do {
    got = read(file_.get(), &buffer_[kept], buffer_.size() - kept);
  } while (got < 0 && errno == EINTR);
  if (got < 0) status_ = absl::DataLossError(std::string(std::strerror(errno)) + ". Copy it again");
  got = std::max<ssize_t>(got, 0);
  read_ += got;
  input_ = {buffer_.data(), kept + got};
  return got != 0;
}

size_t Decompressor::Produce(char* out, size_t size) {
  while (status_.ok()) {
    const bool has_input = !input_.empty() || Refill();
    if (!codec_) {
      const size_t copied = input_.copy(out, size);
      input_.remove_prefix(copied);
      return copied;
    }
    const absl::StatusOr<size_t> got = codec_->Decode(input_, out, size);
    status_.Update(got.status());
    if (!status_.ok()) break;
    produced_ += *got;
    if (produced_ > kUncheckedBytes && produced_ / codec_->max_ratio() > file_offset()) {
      status_ = absl::ResourceExhaustedError(fmt::format(
          "it unpacks to more than {} times its size, like a decompression bomb. If it is a real "
          "trace, unpack it first",
          codec_->max_ratio()));
    } else if (*got != 0) {
      return *got;
    } else if (!has_input) {
      is_cut_short_ = !codec_->IsBetweenFrames();
      break;
    }
  }
  return 0;
}

size_t Decompressor::Read(char* out, size_t size) {
  if (peeked_.empty()) return Produce(out, size);
  const size_t copied = peeked_.copy(out, size);
  peeked_.erase(0, copied);
  return copied;
}

std::string_view Decompressor::Peek(size_t size) {
  for (size_t have = peeked_.size(); have < size; have = peeked_.size()) {
    peeked_.resize(size);
    peeked_.resize(have + Produce(&peeked_[have], size - have));
    if (peeked_.size() == have) break;
  }
  return std::string_view(peeked_).substr(0, size);
}

}  // namespace tracerd
