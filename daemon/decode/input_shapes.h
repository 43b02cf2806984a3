#pragma once

#include <span>
#include <string>

#include "daemon/decode/dictionary_copy.h"

namespace tracerd::decode {

// An op's encoded inputs as torch.profiler's "Input Dims", "Input type" and "Concrete Inputs".
std::string FormatInputs(std::span<const abi::Word> untrusted, const DictionaryCopy& dictionary);

// With the keys that torch.profiler gives record_param_comms.
std::string FormatCollective(const abi::Collective& untrusted, const DictionaryCopy& dictionary);

}  // namespace tracerd::decode
