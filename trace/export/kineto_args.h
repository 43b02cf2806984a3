// The arguments that torch.profiler would give an event, from the model's fields.
#pragma once

#include <string>
#include <vector>

#include "trace/analysis/nesting.h"
#include "trace/store/trace.h"

namespace tracerd::kineto {

class ArgsWriter {
 public:
  explicit ArgsWriter(const Trace& trace);

  // The block must outlive the calls of Write.
  void BeginBlock(const EventBlock& block);
  // Call for every row in turn. The members of a JSON object, good until the next call.
  const std::string& Write(size_t row, const Link& link, uint64_t correlation);

 private:
  template <typename Value>
  void Add(std::string_view key, const Value& json);
  void AddText(std::string_view key, std::string_view text);
  void AddValue(const Event& event, uint64_t correlation);
  void AddRecorded(const Event& event, const Link& link);
  void AddPythonCall(const Event& event);
  void AddStack(const Event& op, const Event* outer);
  void AddOrigin(const Event& event);

  const Trace& trace_;
  std::vector<FrameId> nodes_;
  std::vector<uint32_t> python_threads_;  // tracks, in order of first use
  const EventBlock* block_ = nullptr;
  std::vector<Nesting> nesting_;
  std::vector<const Event*> open_calls_;
  std::string_view stored_;
  std::string args_;
};

}  // namespace tracerd::kineto
