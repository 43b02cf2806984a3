// The arguments that torch.profiler would give an event, from the model's fields.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trace/analysis/collectives.h"
#include "trace/analysis/nesting.h"
#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::exporter::kineto {

class ArgsWriter {
 public:
  ArgsWriter(store::Trace& trace, correlate::Correlator& correlator);

  // The block must outlive the calls of Write.
  void BeginBlock(const model::EventBlock& block);
  // Call for every row in turn. The result is good until the next call.
  model::Args Write(size_t row, const model::Link& link, uint64_t correlation);

 private:
  void AddReal(model::Key key, double number);
  void AddText(model::Key key, std::string_view text);
  void AddValue(const model::Event& event, uint64_t correlation);
  void AddRecorded(const model::Event& event, const model::Link& link);
  void AddGroup(const model::Event& kernel);
  void AddPythonCall(const model::Event& event);
  void AddStack(const model::Event& op, const model::Event* outer);
  void AddOrigin(const model::Event& event);

  store::Trace& trace_;
  correlate::Correlator& correlator_;
  std::map<uint32_t, analysis::Collectives> collectives_;  // by process, once a kernel needs them
  std::vector<model::FrameId> nodes_;
  std::vector<uint32_t> python_threads_;  // tracks, in order of first use
  const model::EventBlock* block_ = nullptr;
  std::vector<analysis::Nesting> nesting_;
  std::vector<const model::Event*> open_calls_;
  model::Args stored_;
  model::ArgsBuilder args_;
};

}  // namespace tracerd::exporter::kineto
