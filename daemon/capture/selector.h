// Which processes a capture wants.
#pragma once

#include <cstdint>
#include <span>

#include "daemon/agents/traced_process.h"
#include "proto/tracerd.pb.h"

namespace tracerd::capture {

// `capture` is the token that a `run` selector looks for. The selector has been narrowed.
bool Matches(const v1::Selector& selector, uint64_t capture,
             const agents::ProcessIdentity& process);

// For the log.
std::string DescribeSelector(const v1::Selector& selector);

// For a selector that matches nothing: why, and what to do.
absl::Status ExplainNoMatch(const v1::Selector& selector,
                            std::span<const agents::TracedProcess* const> attached);

}  // namespace tracerd::capture
