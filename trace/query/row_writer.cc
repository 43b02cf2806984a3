#include "trace/query/row_writer.h"

#include "trace/model/args_json.h"

namespace tracerd::query {

std::span<const analysis::StepRange> RowWriter::StepsOf(uint32_t process) {
  const auto [known, is_new] = steps_.try_emplace(process);
  if (is_new) known->second = analysis::FindSteps(trace_, process).ranges;
  return known->second;
}

std::vector<model::Link> RowWriter::LinksOf(const model::EventBlock& block, size_t index) {
  std::vector<model::Link> links = trace_.ReadLinks(index);
  correlator_.Complete(block, links);
  return links;
}

RowWriter& RowWriter::Begin(uint32_t process) {
  process_ = process;
  cells_.clear();
  const model::Process& about = trace_.processes()[process];
  return Add({target_.first_process + process, NumberOrNull(about.rank), about.pid});
}

RowWriter& RowWriter::Add(std::initializer_list<Cell> cells) {
  cells_.insert(cells_.end(), cells);
  return *this;
}

RowWriter& RowWriter::AddTimes(const model::Event& event, const model::Link& link) {
  int64_t time = link.Has(model::Link::kHasLaunch) ? link.launch_start : event.start;
  if (event.kind == model::EventKind::kStep) --time;  // it marks its step's end
  return Add({NumberOrNull(analysis::StepAt(StepsOf(process_), time)), event.start,
              Microseconds(event.start - target_.origin), Microseconds(event.end - event.start)});
}

RowWriter& RowWriter::AddOrigin(const model::Link& link) {
  Add({link.Has(model::Link::kHasOp) ? Name(link.op_name) : Cell(), IdOrNull(link.op_id)});
  return AddPlace({.link = link.forward, .stack = link.stack, .module = link.module});
}

RowWriter& RowWriter::AddPlace(const model::Event& op) {
  const analysis::OpOrigin origin = origins_.Find(process_, op);
  line_ = origins_.LineName(origin.line);
  module_ = origins_.ModuleName(origin.module, origin.module_base);
  return Add({TextOrNull(line_), TextOrNull(module_)});
}

RowWriter& RowWriter::AddArgs(model::Args args) {
  model::AppendJson(args_.assign("{"), args.WithoutExtras());
  args_ += '}';
  return Add({std::string_view(args_)});
}

void RowWriter::End() { target_.add_row(cells_); }

}  // namespace tracerd::query
