// NVML's samples of the GPUs that one process uses, as counters under that process's own indexes.
#pragma once

#include <map>
#include <string>

#include "daemon/decode/decode_context.h"
#include "trace/model/thread_timeline.h"

namespace tracerd::decode {

class GpuCounters {
 public:
  explicit GpuCounters(DecodeContext& context) : context_(context) {}

  void Watch(uint32_t device) { gpus_.try_emplace(device); }
  // Takes the samples that are new, and not from before `opened`.
  void Poll(int64_t opened);
  void Flush();
  const std::string& trouble() const { return trouble_; }

 private:
  DecodeContext& context_;
  std::map<uint32_t, std::optional<model::ThreadTimeline>> gpus_;
  std::string trouble_;
};

}  // namespace tracerd::decode
