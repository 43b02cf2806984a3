#include "trace/analysis/source_notes.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"

namespace tracerd::analysis {

std::vector<std::string> SourceNotes(std::span<const store::Trace* const> traces) {
  std::map<std::pair<std::string, std::string>, uint64_t> processes_by_note;
  uint64_t processes = 0;
  for (const store::Trace* trace : traces) {
    processes += trace->processes().size();
    for (const model::Process& process : trace->processes()) {
      for (const auto& note : process.notes) ++processes_by_note[note];
    }
  }
  std::vector<std::string> lines;
  lines.reserve(processes_by_note.size());
  for (const auto& [note, count] : processes_by_note) {
    lines.push_back(fmt::format("{}{}: {}", note.first,
                                count == processes ? "" : " in " + Plural(count, "process"),
                                note.second));
  }
  return lines;
}

}  // namespace tracerd::analysis
