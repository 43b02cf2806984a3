// The payloads of event, link and string blocks.
//
// A payload is a series of columns: an id (1 byte), a length (4 bytes), then one varint for each
// row. A column of zeros is left out. columns.cc lists the ids and how each column is coded.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model/event.h"

namespace tracerd::store::trd {

// Keeps its buffer from block to block. A result is good until the next call.
class ColumnEncoder {
 public:
  std::string_view Encode(const model::EventBlock& block);
  std::string_view Encode(std::span<const model::Link> links);

 private:
  std::string buffer_;
};

std::string EncodeStrings(std::span<const std::string> strings);

// These check the coding, but not what the ids refer to.
std::optional<model::EventBlock> DecodeEvents(const model::BlockInfo& info,
                                              std::string_view payload);
std::optional<std::vector<model::Link>> DecodeLinks(size_t rows, std::string_view payload);
bool DecodeStrings(std::string_view payload, std::vector<std::string>& append_to);

}  // namespace tracerd::store::trd
