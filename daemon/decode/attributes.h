// Turns the list in a kAttributes record into a span's arguments.
#pragma once

#include <span>
#include <string>

#include "daemon/decode/dictionary_copy.h"

namespace tracerd::decode {

// Sets `is_cut` if it leaves any out, or shortens one.
std::string ArgsOfAttributes(std::span<const abi::Word> untrusted, const DictionaryCopy& dictionary,
                             bool& is_cut);

}  // namespace tracerd::decode
