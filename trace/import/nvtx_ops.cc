#include "trace/import/nvtx_ops.h"

#include "trace/model/args_json.h"
#include "trace/model/code_roles.h"
#include "trace/model/kineto_numbers.h"
#include "trace/model/roles.h"

namespace tracerd::importer {
namespace {

std::string_view FieldOf(std::string_view text, std::string_view lead) {
  const size_t start = text.find(lead);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + lead.size());
  const size_t next = text.find(" = ");
  return next != std::string_view::npos ? text.substr(0, text.rfind(", ", next)) : text;
}

// torch marks the ranges of record_function in the same way as its ops.
bool IsNamedLikeOp(std::string_view name) {
  const size_t colons = name.find("::");
  const bool has_namespace =
      colons != std::string_view::npos && name.find(' ') == std::string_view::npos &&
      std::ranges::none_of(name.substr(0, colons), [](char c) { return c >= 'A' && c <= 'Z'; });
  return has_namespace || name.starts_with(model::kEnginePrefix) ||
         model::Matches(name, "record_param_comms|detach|detach_");
}

}  // namespace

void DescribeRange(std::string_view text, kineto::RawEvent& range) {
  const size_t fields = std::min(
      {text.find(", seq = "), text.find(", op_id = "), text.find(", sizes = "), text.size()});
  range.name = text.substr(0, fields);
  range.sequence = model::kineto::ToNumber<int64_t>(FieldOf(text, ", seq = "));
  const bool is_op = fields != text.size() && (range.sequence || IsNamedLikeOp(range.name));
  range.category = is_op ? "cpu_op" : "user_annotation";
  if (!is_op) return;
  if (range.sequence) {
    // NVTX does not say which thread ran the forward op.
    const std::string_view node =
        std::string_view(range.name).substr(0, range.name.find_last_not_of("0123456789") + 1);
    range.forward_thread =
        node.starts_with(model::kEnginePrefix) || node.ends_with("Backward") ? 1 : 0;
    range.args.Add(model::Key::kAutogradSequence, *range.sequence);
    range.args.Add(model::Key::kForwardThread, range.forward_thread);
  }
  if (const model::ParsedJson sizes(FieldOf(text, ", sizes = ")); sizes.value())
    range.args.Add(model::Key::kInputDims, sizes.value());
}

}  // namespace tracerd::importer
