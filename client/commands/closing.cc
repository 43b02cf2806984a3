#include "client/commands/closing.h"

#include "client/launch/signal_relay.h"
#include "client/output/explain_output.h"
#include "client/output/terminal.h"
#include "client/output/trace_text.h"
#include "trace/export/export.h"
#include "trace/import/open_trace.h"

namespace tracerd::commands {

using namespace std::chrono_literals;

bool FollowCapture(const fleet::CaptureSession& session, std::set<std::string>& warned) {
  const absl::StatusOr<v1::GetStatusResponse> status = session.daemon().GetStatus();
  if (!status.ok()) return true;
  const auto capture = std::ranges::find(status->running(), session.id(), &v1::Capture::id);
  if (capture == status->running().end()) return false;
  for (const std::string& warning : capture->warnings()) {
    if (warned.insert(warning).second) output::Warn(warning);
  }
  return true;
}

absl::Status WaitUntilSaved(std::future<absl::Status> saved, const fleet::CaptureSession& session) {
  bool was_asked = false;
  while (saved.wait_for(50ms) != std::future_status::ready) {
    const int signal = launch::SignalRelay::TakeRequestToEnd();
    if (signal == 0) continue;
    if (std::exchange(was_asked, true)) {
      output::Inform("interrupted. " + session.WhereTheTraceIs());
      launch::DieOf(signal);
    }
    output::Inform("saving the trace; interrupt again to give up");
  }
  return saved.get();
}

void PrintClosingSummary(const std::filesystem::path& path) {
  constexpr size_t kClosingRows = 10;
  // Reading JSON back can take longer than the job did.
  if (exporter::ExportFormatOf(path) == "kineto" || !std::filesystem::is_regular_file(path)) return;
  absl::StatusOr<store::Trace> trace = importer::OpenTrace(path);
  if (!trace.ok()) return;
  const absl::StatusOr<analysis::Summary> summary =
      analysis::Summarize({&*trace, 1}, analysis::GroupBy::kOp);
  if (!summary.ok() || summary->events == 0) return;
  output::PrintLine(stderr, "");
  output::PrintSummary(stderr, *summary, analysis::GroupBy::kOp, kClosingRows);
  output::PrintLine(stderr, "");
  if (const absl::StatusOr<explain::Explanation> explanation = explain::Explain({&*trace, 1}, {});
      explanation.ok()) {
    output::PrintTopFindings(stderr, *explanation);
  }
}

}  // namespace tracerd::commands
