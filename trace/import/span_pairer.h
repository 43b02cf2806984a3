// Pairs the "B" and "E" events of a Chrome trace into intervals.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "trace/import/kineto_assembler.h"

namespace tracerd::importer::kineto {

class SpanPairer {
 public:
  static constexpr size_t kMaxOpenSpans = 65536;

  explicit SpanPairer(Assembler& assembler) : assembler_(assembler) {}

  absl::Status Begin(const RawEvent& raw, uint64_t order);
  // Ends the thread's newest open span, and adds its own arguments to that span's.
  absl::Status End(const RawEvent& raw);
  // What is still open ends with the trace.
  absl::Status Finish();

  uint64_t lone_ends() const { return lone_ends_; }

 private:
  struct Open {
    RawEvent event;
    uint64_t order;
  };

  absl::Status Close(Open& span, int64_t end);

  Assembler& assembler_;
  std::map<std::pair<std::string, std::string>, std::vector<Open>> threads_;
  size_t open_ = 0;
  int64_t last_begin_ = -model::kMaxTime;
  uint64_t lone_ends_ = 0;
};

}  // namespace tracerd::importer::kineto
