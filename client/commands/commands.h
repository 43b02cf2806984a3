// tracectl's commands. Results go to stdout; progress and warnings go to stderr.
#pragma once

#include "client/tracectl/options.h"

namespace tracerd {

// The result is the exit code. If the job died of a signal, so do we.
absl::StatusOr<int> Run(const Options& options);

// For tracerd.capture(), which talks to it in lines: it prints the runtime directory, reads
// "start", prints the capture's id, and reads "stop". It saves the trace if stdin just closes.
absl::Status ServeBlock(const Options& options);

// The result is the exit code.
absl::StatusOr<int> ShowDiff(const Options& options);
absl::StatusOr<int> Ps(const Options& options);
absl::StatusOr<int> Start(const Options& options);
absl::StatusOr<int> Stop(const Options& options);
absl::StatusOr<int> ShowStatus(const Options& options);
absl::StatusOr<int> List(const Options& options);
absl::StatusOr<int> Get(const Options& options);
absl::StatusOr<int> Remove(const Options& options);
absl::StatusOr<int> TakeSnapshot(const Options& options);
absl::StatusOr<int> Stacks(const Options& options);
absl::StatusOr<int> Top(const Options& options);

absl::Status Doctor(const Options& options);
absl::Status Info(const Options& options);
absl::Status ShowSummary(const Options& options);
absl::Status ShowExplanation(const Options& options);
absl::Status WriteReport(const Options& options);
absl::Status ShowTree(const Options& options);
absl::Status Query(const Options& options);
absl::Status Export(const Options& options);
absl::Status OpenInViewer(const Options& options);

}  // namespace tracerd
