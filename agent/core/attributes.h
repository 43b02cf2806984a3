// Turns a caller's attributes into a kAttributes record. It neither locks nor allocates.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "agent/include/tracerd.h"
#include "proto/shm_abi.h"

namespace tracerd::agent {

using Attributes = std::span<const tracerd_attribute>;

// One more than is kept, so that it shows when there were too many.
using AttributeBuffer = std::array<tracerd_attribute, abi::kMaxAttributes + 1>;

// The Python package packs each as its key, its type and eight bytes of value. For a text those are
// its length, and its bytes follow.
Attributes UnpackAttributes(std::string_view packed, AttributeBuffer& buffer);

// The length of their record, or 0 if there are none.
uint32_t WordsOfAttributes(Attributes attributes);

// `record` is as long as WordsOfAttributes said. `key` is their span's.
void FillAttributes(std::span<abi::Word> record, uint64_t key, Attributes attributes);

}  // namespace tracerd::agent
