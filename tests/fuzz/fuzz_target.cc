#include "tests/fuzz/fuzz_target.h"

#include <sys/mman.h>

#include <fstream>

namespace tracerd::fuzz {

void Require(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  std::abort();
}

UniqueFd MemoryFile(std::string_view content) {
  UniqueFd file(memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  REQUIRE(WriteAll(file.get(), content) == 0 && lseek(file.get(), 0, SEEK_SET) == 0);
  return file;
}

const std::string& ScratchDirectory() {
  struct Directory {
    std::string path = std::filesystem::temp_directory_path() / "tracerd-fuzz-XXXXXX";
    Directory() { REQUIRE(mkdtemp(path.data()) != nullptr); }
    ~Directory() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  };
  static const Directory directory;
  return directory.path;
}

}  // namespace tracerd::fuzz

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* corpus = std::getenv("TRACERD_SEED_INTO")) {
    int number = 0;
    for (const std::string& seed : tracerd::fuzz::Seeds()) {
      std::ofstream(std::string(corpus) + "/seed-" + std::to_string(++number)) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  tracerd::fuzz::FuzzOne(tracerd::fuzz::Input({bytes, size}));
  return 0;
}
