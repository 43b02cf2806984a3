// Parses one element of `traceEvents`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_scanner.h"
#include "base/status.h"
#include "trace/model/args.h"
#include "trace/model/kineto_names.h"

namespace tracerd::importer::kineto {

struct RawEvent {
  static constexpr size_t kMaxNameBytes = 65536;

  char phase = 0;
  std::string category;
  std::string name;
  std::string pid;
  std::string tid;
  std::string owner;  // the pid of its process, where the file says that and `pid` may be a device
  std::optional<int64_t> time;  // in nanoseconds
  int64_t duration = 0;
  bool has_long_name = false;
  bool is_derived = false;
  model::ArgsBuilder extras;  // its other keys

  // Without the members that the next five hold.
  model::ArgsBuilder args;
  uint64_t correlation = 0;
  uint8_t flags = 0;  // Event::kUnfinished, kCut and kAsync
  std::optional<uint64_t> address;
  std::optional<int64_t> bytes;
  std::optional<int64_t> allocated;

  // Also in `args`.
  std::optional<int64_t> sequence;
  int64_t forward_thread = 0;
  std::optional<int64_t> debug_handle;
  std::string call_stack;
  std::string stack_trace;
  std::string node_name;
  std::string module_hierarchy;
  std::string model;
  std::string module_path;
  std::string arg_name;
  std::optional<double> arg_value;

  bool IsMemory() const {
    return name == model::kineto::kMemoryName && phase == 'i' && address && bytes && allocated;
  }
};

class EventParser {
 public:
  // Reads the event that `text` starts with, and returns its length.
  absl::StatusOr<size_t> Parse(std::string_view text, RawEvent& event);

  // Any value, as strict JSON.
  absl::StatusOr<std::string> Normalize(std::string_view text);

  // Of the value that `text` starts with.
  absl::StatusOr<size_t> LengthOfValue(std::string_view text);

  // For a value whose end was not found. An error if it is damaged, and not merely cut short.
  absl::Status CheckUnfinished(std::string_view text);

 private:
  template <typename Read>
  absl::StatusOr<size_t> Scan(std::string_view text, Read read);

  JsonScanner json_;
};

}  // namespace tracerd::importer::kineto
