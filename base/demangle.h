#pragma once

#include <string>
#include <string_view>

namespace tracerd {

// The C++ name that an untrusted symbol stands for. Anything else comes back as it is, and so does
// a symbol whose name would be longer than 64 KiB.
std::string Demangle(std::string_view symbol);

}  // namespace tracerd
