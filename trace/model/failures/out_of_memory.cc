#include "trace/model/failures/out_of_memory.h"

#include <absl/strings/numbers.h>

#include <cmath>
#include <regex>
#include <string>

#include "trace/model/code_roles.h"

namespace tracerd::model {
namespace {

// std::regex recurses, so its input must be short. The agent records no more than this.
constexpr size_t kLongestMessage = 2048;

std::optional<int64_t> SizeIn(const std::string& text, const std::string& before,
                              const std::string& after) {
  const std::regex pattern(before + R"((\d{1,12}(?:\.\d{1,6})?) (bytes|KiB|MiB|GiB))" + after);
  std::smatch match;
  double number = 0;
  if (!std::regex_search(text, match, pattern) || !absl::SimpleAtod(match.str(1), &number))
    return std::nullopt;
  const size_t power = std::string_view("bKMG").find(*match[2].first);
  return std::llround(std::min(std::ldexp(number, 10 * static_cast<int>(power)), 1e18));
}

}  // namespace

std::optional<OutOfMemory> OutOfMemoryOf(std::string_view exception) {
  if (!Matches(exception, "*CUDA out of memory*|*HIP out of memory*|*CUDA error: out of memory*"))
    return std::nullopt;
  const std::string text(exception.substr(0, kLongestMessage));
  std::smatch gpu;
  return OutOfMemory{std::regex_search(text, gpu, std::regex(R"(GPU (\d{1,4}) has)"))
                         ? std::optional<int64_t>(std::stoi(gpu.str(1)))
                         : std::nullopt,
                     SizeIn(text, "Tried to allocate ", ""),
                     SizeIn(text, "total capaci?ty of ", ""),
                     SizeIn(text, "", " is free"),
                     SizeIn(text, "this process has ", " memory in use"),
                     SizeIn(text, "", " is allocated by PyTorch"),
                     SizeIn(text, "", " is reserved by PyTorch but unallocated")};
}

}  // namespace tracerd::model
