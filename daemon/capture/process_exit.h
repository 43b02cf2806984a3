#pragma once

#include "proto/tracerd.pb.h"
#include "trace/model/metadata.h"

namespace tracerd::capture {

// `exit` comes from the parent that waited for the process.
inline void ApplyExit(const v1::ProcessExit& exit, model::Process& process) {
  process.is_gone = true;
  process.exit_code = exit.has_code() ? std::optional(exit.code()) : std::nullopt;
  process.exit_signal = exit.has_signal() ? std::optional(exit.signal()) : std::nullopt;
}

}  // namespace tracerd::capture
