// Reads another process's memory while it runs. Any of it may be garbage.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace tracerd::probes {

// A failed read gives zeros and sets failed(), so that a walk needs to check only once.
class RemoteMemory {
 public:
  explicit RemoteMemory(int fd) : fd_(fd) {}

  // Pages are kept until this is called, so that neighbouring frames come from one moment.
  void Refresh() {
    addresses_.clear();
    has_failed_ = false;
  }
  bool failed() const { return has_failed_; }

  template <typename T = uint64_t>
  T Read(uint64_t address) {
    T value{};
    Copy(address, reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

  std::string ReadBytes(uint64_t address, size_t size) {
    std::string bytes(size, '\0');
    Copy(address, bytes.data(), size);
    return bytes;
  }

 private:
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kMaxPages = 32;
  using Page = std::array<char, kPageBytes>;

  void Copy(uint64_t address, char* out, size_t size) {
    while (size != 0 && !has_failed_) {
      const size_t offset = address % kPageBytes;
      const size_t piece = std::min(size, kPageBytes - offset);
      if (const Page* page = PageAt(address - offset))
        std::memcpy(out, page->data() + offset, piece);
      address += piece;
      out += piece;
      size -= piece;
    }
  }

  const Page* PageAt(uint64_t address) {
    for (size_t i = addresses_.size(); i-- > 0;) {
      if (addresses_[i] == address) return &pages_[i];
    }
    if (addresses_.size() == kMaxPages) addresses_.clear();
    if (pages_.size() == addresses_.size()) pages_.emplace_back();
    Page& page = pages_[addresses_.size()];
    has_failed_ = address == 0 ||
                  pread(fd_, page.data(), kPageBytes, static_cast<off_t>(address)) != kPageBytes;
    if (has_failed_) return nullptr;
    addresses_.push_back(address);
    return &page;
  }

  int fd_;
  std::vector<uint64_t> addresses_;
  std::vector<Page> pages_;
  bool has_failed_ = false;
};

}  // namespace tracerd::probes
