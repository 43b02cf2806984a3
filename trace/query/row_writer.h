// Builds the columns that the tables share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/analysis/grouping.h"
#include "trace/analysis/steps.h"
#include "trace/model/args.h"
#include "trace/query/tables.h"

namespace tracerd::query {

inline constexpr const char* kProcessColumns = "process INTEGER, rank INTEGER, pid INTEGER, ";
inline constexpr const char* kTimeColumns =
    "step INTEGER, start_ns INTEGER, start_us REAL, dur_us REAL, ";
inline constexpr const char* kOriginColumns = "op TEXT, op_id INTEGER, line TEXT, module TEXT, ";

inline Cell Microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }
inline Cell TextOrNull(std::string_view text) { return text.empty() ? Cell() : Cell(text); }
inline Cell IdOrNull(uint64_t id) { return id == 0 ? Cell() : Cell(static_cast<int64_t>(id)); }
template <typename Number>
Cell NumberOrNull(std::optional<Number> number) {
  return number ? Cell(static_cast<int64_t>(*number)) : Cell();
}

class RowWriter {
 public:
  RowWriter(store::Trace& trace, const TableTarget& target)
      : trace_(trace), target_(target), correlator_(trace), origins_(trace, correlator_) {}

  correlate::Correlator& correlator() { return correlator_; }
  std::span<const analysis::StepRange> StepsOf(uint32_t process);
  Cell Name(model::StringId id) const { return std::string_view(trace_.strings()[id]); }

  // Calls `visit(track, block, index)` for each block on those kinds of track.
  template <typename Visit>
  void ForEachBlock(std::initializer_list<model::TrackKind> kinds, Visit visit) {
    for (size_t index = 0; index < trace_.blocks().size(); ++index) {
      const model::Track& track = trace_.tracks()[trace_.blocks()[index].track];
      if (std::find(kinds.begin(), kinds.end(), track.kind) == kinds.end()) continue;
      visit(track, trace_.ReadEvents(index), index);
    }
  }
  std::vector<model::Link> LinksOf(const model::EventBlock& block, size_t index);

  // A row is Begin, then its other columns in order, then End.
  RowWriter& Begin(uint32_t process);
  RowWriter& Add(std::initializer_list<Cell> cells);
  // Device work belongs to the step of its launch.
  RowWriter& AddTimes(const model::Event& event, const model::Link& link = {});
  RowWriter& AddOrigin(const model::Link& link);
  // Only `line` and `module`.
  RowWriter& AddPlace(const model::Event& op);
  // As a JSON object.
  RowWriter& AddArgs(model::Args args);
  void End();

 private:
  store::Trace& trace_;
  const TableTarget& target_;
  correlate::Correlator correlator_;
  analysis::OriginFinder origins_;
  std::map<uint32_t, std::vector<analysis::StepRange>> steps_;

  uint32_t process_ = 0;
  std::vector<Cell> cells_;
  std::string line_;
  std::string module_;
  std::string args_;
};

}  // namespace tracerd::query
