// Writes the execution graph's values as an event's arguments, in the layout of torch's execution
// trace.
#pragma once

#include <span>
#include <string>

#include "daemon/decode/dictionary_copy.h"
#include "trace/model/args.h"

namespace tracerd::decode {

class GraphFormatter {
 public:
  using Words = std::span<const abi::Word>;

  explicit GraphFormatter(const DictionaryCopy& dictionary) : dictionary_(dictionary) {}

  // Each appends members to `args`. The words are untrusted.
  void AddInputs(Words words, model::ArgsBuilder& args);
  void AddOutputs(Words words, model::ArgsBuilder& args);

 private:
  struct Lists {
    model::ArgsBuilder values;
    model::ArgsBuilder shapes;
    model::ArgsBuilder strides;
    std::string type;  // of the value being written
  };

  void AddValues(Words words, model::ArgsBuilder& args);
  void AddValue(Words& words, int depth, Lists& out);
  void AddTensor(Words& words, size_t dimensions, Lists& out);
  std::string_view Name(uint32_t id) const;
  uint64_t IdOf(uint64_t address);

  const DictionaryCopy& dictionary_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_;
  uint64_t last_id_ = 0;
  // Kept from op to op, as growing them anew would take most of the time.
  Lists lists_;
  model::ArgsBuilder types_;
};

}  // namespace tracerd::decode
