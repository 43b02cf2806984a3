#include "client/fleet/capture_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "base/text.h"
#include "client/fleet/download.h"
#include "client/output/daemon_json.h"
#include "client/output/daemon_text.h"
#include "client/output/terminal.h"
#include "trace/model/notes.h"

namespace tracerd::fleet {

std::string KeyFor(const Fleet& fleet, const std::string& given) {
  if (!given.empty() || fleet.is_local()) return ToValidUtf8(given);
  std::random_device random;
  return fmt::format("{:08x}{:04x}", random(), random() & 0xffff);
}

v1::Capture Combine(const Fleet& fleet, const Parts& parts) {
  v1::Capture whole = parts.front().value;
  if (fleet.is_local()) return whole;
  if (!whole.key().empty()) whole.set_id(whole.key());
  if (parts.size() > 1) whole.clear_host();
  whole.clear_warnings();
  for (const auto& [host, part] : parts) {
    for (const std::string& warning : part.warnings())
      whole.add_warnings(host->name + ": " + warning);
    if (&part == &parts.front().value) continue;
    if (part.state() == v1::Capture::STATE_INCOMPLETE) whole.set_state(part.state());
    if (part.end_reason() != whole.end_reason())
      whole.add_warnings(host->name + ": its part ended because " + part.end_reason());
    whole.set_processes(whole.processes() + part.processes());
    whole.set_events(whole.events() + part.events());
    whole.set_lost(whole.lost() + part.lost());
    whole.set_bytes(whole.bytes() + part.bytes());
    whole.set_duration_us(std::max(whole.duration_us(), part.duration_us()));
    for (const auto& [source, note] : part.source_notes())
      model::AddNote((*whole.mutable_source_notes())[source], note);
  }
  return whole;
}

absl::StatusOr<std::optional<OutputFile>> CreateOutputIfWanted(const std::string& path) {
  if (path.empty()) return std::optional<OutputFile>();
  ASSIGN_OR_RETURN(OutputFile file, CreateOutput(path));
  return std::optional(std::move(file));
}

absl::StatusOr<int> Deliver(Fleet& fleet, const Parts& parts, std::optional<OutputFile>& output,
                            const Delivery& delivery) {
  const v1::Capture capture = Combine(fleet, parts);
  if (!capture.key().empty()) fleet.Remember(capture.key());
  output::ReportTrouble(capture);
  if (output) RETURN_IF_ERROR(DownloadAll(fleet, parts, !delivery.no_align, *output));
  if (delivery.json) {
    output::PrintJson(capture, fleet.missing());
  } else if (output) {
    output::Inform(
        fmt::format("wrote {}: {}", output->path().string(), output::DescribeCapture(capture)));
  } else {
    output::PrintLine(stdout, fmt::format("{0}: {1}; `tracectl get {0} -o trace.trd` fetches it",
                                          capture.id(), output::DescribeCapture(capture)));
  }
  return fleet.Conclude();
}

}  // namespace tracerd::fleet
