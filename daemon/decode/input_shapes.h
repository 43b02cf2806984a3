#pragma once

#include <span>
#include <string>

#include "daemon/decode/dictionary_copy.h"

namespace tracerd::decode {

// The sizes, types and values of an op's inputs, as model/args.h codes them.
std::string ArgsOfInputs(std::span<const abi::Word> untrusted, const DictionaryCopy& dictionary);

// Likewise, with the keys that torch.profiler gives record_param_comms.
std::string ArgsOfCollective(const abi::Collective& untrusted, const DictionaryCopy& dictionary);

}  // namespace tracerd::decode
