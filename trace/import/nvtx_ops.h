// Tells torch's ops among NVTX ranges, as torch.autograd.profiler.emit_nvtx() writes them.
#pragma once

#include <string_view>

#include "trace/import/kineto_event.h"

namespace tracerd::importer {

// Gives the range its name and category. "aten::mm, seq = 4, op_id = 7, sizes = [[2, 3], [3, 4]]"
// is an op, with its sequence number and shapes.
void DescribeRange(std::string_view text, kineto::RawEvent& range);

}  // namespace tracerd::importer
