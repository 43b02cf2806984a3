// An edit moves the lines below it, so lines are paired as a text diff would pair them: in order,
// within each function, by the ops that they run.
#include <algorithm>
#include <map>
#include <set>

#include "trace/diff/step_samples.h"

namespace tracerd::diff {
namespace {

struct Line {
  job::Place place;
  std::map<std::string, double> calls;  // by op
};
using Function = std::pair<std::string, std::string>;  // its file's base name, and its own
using Functions = std::map<Function, std::map<uint32_t, Line>>;

std::string BaseName(const job::Place& place) {
  return place.file.substr(place.file.rfind('/') + 1);
}

std::set<std::string> FilesOf(const StepSamples& samples) {
  std::set<std::string> files;
  for (const Cell& cell : samples.cells) files.insert(BaseName(cell.place));
  return files;
}

// A file that only one run has may have been renamed, so its functions go by their names alone.
Function FunctionOf(const job::Place& place, const std::set<std::string>& other_files) {
  return {other_files.contains(BaseName(place)) ? BaseName(place) : "", place.function};
}

Functions ListLines(const StepSamples& samples, const std::set<std::string>& other_files) {
  Functions functions;
  for (const Cell& cell : samples.cells) {
    if (cell.place.empty()) continue;
    Line& line = functions[FunctionOf(cell.place, other_files)][cell.place.line];
    line.place = cell.place;
    line.calls[cell.name] += cell.calls;
  }
  return functions;
}

// From 0 to 1.
double Likeness(const Line& a, const Line& b) {
  double shared = 0;
  double all = 0;
  for (const auto& [op, calls] : a.calls) {
    const auto same = b.calls.find(op);
    shared += same != b.calls.end() ? std::min(calls, same->second) : 0;
    all += calls;
  }
  for (const auto& [op, calls] : b.calls) all += calls;
  return shared > 0 ? shared / (all - shared) : 0;
}

std::map<uint32_t, job::Place> Align(const std::map<uint32_t, Line>& before,
                                     const std::map<uint32_t, Line>& after) {
  constexpr size_t kMaxPairs = size_t{1} << 22;
  std::map<uint32_t, job::Place> moved;
  if (before.size() * after.size() > kMaxPairs) return moved;
  std::vector<const Line*> a;
  std::vector<const Line*> b;
  a.reserve(before.size());
  b.reserve(after.size());
  for (const auto& [number, line] : before) a.push_back(&line);
  for (const auto& [number, line] : after) b.push_back(&line);
  // The best total likeness of the lines from i and j on.
  std::vector best(a.size() + 1, std::vector<double>(b.size() + 1));
  for (size_t i = a.size(); i-- > 0;) {
    for (size_t j = b.size(); j-- > 0;) {
      best[i][j] =
          std::max({best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + Likeness(*a[i], *b[j])});
    }
  }
  for (size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    const double likeness = Likeness(*a[i], *b[j]);
    if (likeness > 0 && best[i][j] <= best[i + 1][j + 1] + likeness) {
      moved[a[i++]->place.line] = b[j++]->place;
    } else {
      ++(best[i + 1][j] >= best[i][j + 1] ? i : j);
    }
  }
  return moved;
}

}  // namespace

void AlignLines(StepSamples& before, const StepSamples& after) {
  const std::set<std::string> files_after = FilesOf(after);
  Functions lines_after = ListLines(after, FilesOf(before));
  std::map<Function, std::map<uint32_t, job::Place>> moved;
  for (const auto& [function, lines] : ListLines(before, files_after)) {
    moved[function] = Align(lines, lines_after[function]);
  }
  for (Cell& cell : before.cells) {
    if (cell.place.empty()) continue;
    const std::map<uint32_t, job::Place>& lines = moved[FunctionOf(cell.place, files_after)];
    if (const auto same = lines.find(cell.place.line); same != lines.end())
      cell.place = same->second;
  }
}

}  // namespace tracerd::diff
