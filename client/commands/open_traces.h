// Opens the traces that a command line names. Their warnings go to stderr.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "client/flags/trace_flags.h"
#include "trace/edit/jobs.h"

namespace tracerd::commands {

// Whole, whatever the filters say.
absl::StatusOr<std::vector<store::Trace>> OpenAndWarn(const flags::TraceFlags& flags);
// Cut down by the filters.
absl::StatusOr<std::vector<store::Trace>> OpenAndSelect(const flags::TraceFlags& flags);
// Likewise for each job that they hold. One of which the filters leave nothing is left out.
absl::StatusOr<std::vector<edit::JobTraces>> OpenEachJob(const flags::TraceFlags& flags);

// An error if writing one of those files would replace a trace that the command line names.
absl::Status RefuseToReplaceInputs(const flags::TraceFlags& flags,
                                   const std::vector<std::filesystem::path>& outputs);

// Runs tasks that each read a trace, on as many cores as memory allows.
void OnEachCore(size_t count, const std::function<void(size_t)>& task);

}  // namespace tracerd::commands
