#include "base/demangle.h"

#include <csetjmp>

// A symbol can refer to its own earlier parts, so 300 bytes can stand for terabytes, and
// __cxa_demangle would write them all. This is the same code, but it hands the text over in pieces
// and allocates nothing, so it can be abandoned.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __gcclibcxx_demangle_callback(const char* symbol,
                                             void (*take)(const char*, size_t, void*), void* state);

namespace tracerd {
namespace {

constexpr size_t kMaxNameBytes = size_t{64} << 10;

struct Output {
  std::string name;
  std::jmp_buf too_long;
};

void Take(const char* piece, size_t size, void* state) {
  auto& output = *static_cast<Output*>(state);
  if (output.name.size() + size > kMaxNameBytes) std::longjmp(output.too_long, 1);
  output.name.append(piece, size);
}

[[gnu::noinline]] bool TryDemangle(const char* symbol, Output& output) {
  if (setjmp(output.too_long) != 0) return false;
  return __gcclibcxx_demangle_callback(symbol, Take, &output) == 0;
}

}  // namespace

std::string Demangle(std::string_view symbol) {
  std::string mangled(symbol);
  Output output{};
  return symbol.starts_with("_Z") && TryDemangle(mangled.c_str(), output) ? output.name : mangled;
}

}  // namespace tracerd
