// Escapes what torch.profiler up to 2.0 wrote bare in its strings: quotes, and Windows paths.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tracerd {

struct RepairedJson {
  std::string text;
  size_t length = 0;  // of the original
};

// Of the string, object or list that `text` starts with, taken as a member's value. A quote ends a
// string only where the JSON around it goes on. Nothing if the value does not end, or needs no
// repair. The result may still be invalid.
std::optional<RepairedJson> RepairStrings(std::string_view text);

}  // namespace tracerd
